file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
add_executable(rdmactl ${sources})
target_include_directories(rdmactl PRIVATE ${PROJECT_SOURCE_DIR})
file(RELATIVE_PATH bin_to_lib /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})
file(RELATIVE_PATH bin_to_sbin /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_SBINDIR})
target_compile_definitions(rdmactl PRIVATE RDMACG_BIN_TO_LIB="${bin_to_lib}" RDMACG_BIN_TO_SBIN="${bin_to_sbin}")
target_link_libraries(rdmactl PRIVATE rdmacg_causes rdmacg_policy CLI11::CLI11 PkgConfig::ibverbs PkgConfig::ncurses
                                      simdjson::simdjson ${CMAKE_DL_LIBS})
set_target_properties(rdmactl PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR}
                                         UNITY_BUILD_MODE GROUP)
# One part for each folder, and one for the parser of the command line, which takes as long as either.
list(REMOVE_ITEM sources main.cpp)
foreach(source IN LISTS sources)
  string(REGEX MATCH "^(records)" folder ${source})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP cli_${folder})
endforeach()
install(TARGETS rdmactl DESTINATION ${CMAKE_INSTALL_BINDIR} COMPONENT main)
