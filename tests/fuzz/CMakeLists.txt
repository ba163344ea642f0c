# scripts/fuzz builds and runs these.
add_custom_target(fuzzers)

function(add_fuzzer name library)
  add_executable(${name}-fuzzer ${name}_fuzzer.cpp ${ARGN})
  target_link_libraries(${name}-fuzzer PRIVATE ${library})
  target_link_options(${name}-fuzzer PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}-fuzzer)
endfunction()

add_library(fuzz_sandbox OBJECT sandbox.cpp)
target_link_libraries(fuzz_sandbox PUBLIC rdmacg_daemon rdmacg_test_support)

add_fuzzer(command rdmacg_protocol ${PROJECT_SOURCE_DIR}/lib/shim/command.cpp)
add_fuzzer(policy rdmacg_policy)
add_fuzzer(shim_socket fuzz_sandbox)
add_fuzzer(control_socket fuzz_sandbox)
