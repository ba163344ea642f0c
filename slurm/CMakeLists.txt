find_path(SLURM_INCLUDE_DIR slurm/spank.h DOC "The folder that has Slurm's slurm/spank.h")
if(NOT SLURM_INCLUDE_DIR)
  message(STATUS "slurm/spank.h was not found, so the Slurm plugin is left out")
  return()
endif()

add_library(rdmacg-spank MODULE plugin.cpp)
target_include_directories(rdmacg-spank SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
file(RELATIVE_PATH to_bin /${CMAKE_INSTALL_LIBDIR}/rdmacg /${CMAKE_INSTALL_BINDIR})
target_compile_definitions(rdmacg-spank PRIVATE RDMACG_PLUGIN_TO_BIN="${to_bin}")
target_link_libraries(rdmacg-spank PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
# Its thread still sleeps in it when slurmstepd closes its plugins.
target_link_options(rdmacg-spank PRIVATE LINKER:-z,nodelete)
set_target_properties(rdmacg-spank PROPERTIES PREFIX "" OUTPUT_NAME spank_rdmacg
                                              LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR}/rdmacg)
install(TARGETS rdmacg-spank DESTINATION ${CMAKE_INSTALL_LIBDIR}/rdmacg COMPONENT slurm)
