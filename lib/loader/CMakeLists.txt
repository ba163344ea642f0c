add_library(rdmacg_loader STATIC layout_search.cpp mapped_tables.cpp pins.cpp)
target_link_libraries(rdmacg_loader PUBLIC rdmacg_base PkgConfig::bpf PRIVATE PkgConfig::ibverbs)
target_compile_options(rdmacg_loader PRIVATE $<$<CONFIG:Release>:-Os>)
if(NOT RDMACG_KERNEL_METER)
  target_sources(rdmacg_loader PRIVATE without_programs.cpp)
  return()
endif()

set(lib ${PROJECT_SOURCE_DIR}/lib)
set(programs ${CMAKE_CURRENT_BINARY_DIR}/meter.bpf.o)
# The BPF target has no system headers of its own, and borrows those of the C compiler.
list(TRANSFORM CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES PREPEND -idirafter OUTPUT_VARIABLE system_headers)
list(TRANSFORM bpf_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE libbpf_headers)
add_custom_command(OUTPUT ${programs}
  COMMAND ${BPF_CLANG} -target bpf -mcpu=v3 -O2 -g -Wall $<$<BOOL:${CMAKE_COMPILE_WARNING_AS_ERROR}>:-Werror>
          -D__TARGET_ARCH_${CMAKE_SYSTEM_PROCESSOR} -I${lib} ${libbpf_headers} ${system_headers}
          -ffile-prefix-map=${PROJECT_SOURCE_DIR}=.
          -MD -MF ${programs}.d -c ${lib}/bpf/meter.bpf.c -o ${programs}
  DEPENDS ${lib}/bpf/meter.bpf.c DEPFILE ${programs}.d WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMENT "Building the kernel programs" COMMAND_EXPAND_LISTS VERBATIM)
target_sources(rdmacg_loader PRIVATE command_map.cpp embedded.cpp loader.cpp programs.cpp trial.cpp ${programs})
set_source_files_properties(${programs} PROPERTIES HEADER_FILE_ONLY ON)
set_source_files_properties(embedded.cpp PROPERTIES OBJECT_DEPENDS ${programs} COMPILE_DEFINITIONS PROGRAMS="${programs}")
