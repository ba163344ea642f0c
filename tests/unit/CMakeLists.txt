find_package(rapidcheck REQUIRED)

add_executable(unit-tests command_test.cpp events_test.cpp fair_share_test.cpp fit_test.cpp job_rules_test.cpp
                          group_report_test.cpp groups_test.cpp
                          hierarchy_test.cpp history_test.cpp kernel_tables_test.cpp layers_test.cpp ledger_test.cpp
                          policy_test.cpp policy_warnings_test.cpp state_log_test.cpp text_test.cpp typed_limits_test.cpp
                          ${PROJECT_SOURCE_DIR}/lib/shim/command.cpp)
target_compile_definitions(unit-tests PRIVATE EXAMPLES_DIR="${PROJECT_SOURCE_DIR}/config/examples"
                                              DAEMON_DIR="${PROJECT_SOURCE_DIR}/daemon" SANITIZERS="${RDMACG_SANITIZE}")
target_compile_options(unit-tests PRIVATE -O0)
target_link_libraries(unit-tests PRIVATE rdmacg_daemon rdmacg_test_history rdmacg_test_support rapidcheck GTest::gmock_main)
add_test(NAME unit COMMAND unit-tests --gtest_brief=1)

# On its own, so that ThreadSanitizer has little to build.
add_executable(lease-race-test lease_race_test.cpp)
target_link_libraries(lease-race-test PRIVATE rdmacg_ledger GTest::gtest_main)
add_test(NAME lease-race COMMAND lease-race-test --gtest_brief=1)

set_tests_properties(unit lease-race PROPERTIES TIMEOUT 600)
