# The BPF target has no system headers of its own, and borrows those of the C compiler.
function(compile_bpf source object)
  list(TRANSFORM CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES PREPEND -idirafter OUTPUT_VARIABLE system_headers)
  list(TRANSFORM bpf_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE libbpf_headers)
  add_custom_command(OUTPUT ${object}
    COMMAND ${BPF_CLANG} -target bpf -mcpu=v3 -O2 -g -Wall $<$<BOOL:${CMAKE_COMPILE_WARNING_AS_ERROR}>:-Werror>
            -D__TARGET_ARCH_${CMAKE_SYSTEM_PROCESSOR} -I${PROJECT_SOURCE_DIR}/lib ${libbpf_headers} ${system_headers}
            -ffile-prefix-map=${PROJECT_SOURCE_DIR}=. -MD -MF ${object}.d -c ${source} -o ${object}
    DEPENDS ${source} DEPFILE ${object}.d WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND_EXPAND_LISTS VERBATIM)
endfunction()
