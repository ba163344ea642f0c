add_library(rdmacg_loader STATIC layout_search.cpp mapped_tables.cpp pins.cpp retirement.cpp)
target_link_libraries(rdmacg_loader PUBLIC rdmacg_host PkgConfig::bpf PRIVATE PkgConfig::ibverbs)
target_compile_options(rdmacg_loader PRIVATE $<$<CONFIG:Release>:-Os>)
if(NOT RDMACG_KERNEL_METER)
  target_sources(rdmacg_loader PRIVATE without_programs.cpp)
  return()
endif()

# The skeleton holds the programs, and names each of them and of their maps. bpftool's linker drops the DWARF.
set(programs ${CMAKE_CURRENT_BINARY_DIR}/meter.bpf.o)
set(skeleton ${CMAKE_CURRENT_BINARY_DIR}/skeleton/meter.skel.h)
compile_bpf(${PROJECT_SOURCE_DIR}/lib/bpf/meter.bpf.c ${programs})
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/skeleton)
add_custom_command(OUTPUT ${skeleton}
  COMMAND ${BPFTOOL} gen object ${programs}.linked ${programs}
  COMMAND ${BPFTOOL} gen skeleton ${programs}.linked name meter_bpf > ${skeleton}
  DEPENDS ${programs} VERBATIM)
add_custom_target(skeleton DEPENDS ${skeleton})
add_dependencies(rdmacg_loader skeleton)
target_include_directories(rdmacg_loader SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/skeleton)
target_sources(rdmacg_loader PRIVATE command_map.cpp loader.cpp programs.cpp trial.cpp)
