# The kernel programs, with this folder's bpf/platform.h. Their own build checks them for warnings.
add_library(rdmacg_host_programs OBJECT ${PROJECT_SOURCE_DIR}/lib/bpf/meter.bpf.c)
target_include_directories(rdmacg_host_programs BEFORE PRIVATE . ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/lib)
target_compile_definitions(rdmacg_host_programs PRIVATE __TARGET_ARCH_x86_64)
target_compile_options(rdmacg_host_programs PRIVATE -O1 -w -fno-strict-aliasing)
set_target_properties(rdmacg_host_programs PROPERTIES C_EXTENSIONS ON UNITY_BUILD OFF)

add_executable(ledger-test guarantee_test.cpp ledger_test.cpp machine.cpp uverbs.cpp
                           ${PROJECT_SOURCE_DIR}/lib/loader/command_map.cpp)
target_include_directories(ledger-test PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/lib)
target_compile_options(ledger-test PRIVATE -O1)
target_link_libraries(ledger-test PRIVATE rdmacg_host_programs rdmacg_policy GTest::gtest_main)
add_test(NAME ledger COMMAND ledger-test --gtest_brief=1)
set_tests_properties(ledger PROPERTIES TIMEOUT 600)
