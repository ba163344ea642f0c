find_package(rapidcheck REQUIRED)

file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources lease_race_test.cpp)
add_executable(unit-tests ${sources} ${PROJECT_SOURCE_DIR}/lib/shim/command.cpp)
target_compile_definitions(unit-tests PRIVATE EXAMPLES_DIR="${PROJECT_SOURCE_DIR}/config/examples"
                                              SOURCE_DIR="${PROJECT_SOURCE_DIR}" SANITIZERS="${RDMACG_SANITIZE}")
target_compile_options(unit-tests PRIVATE -O0)
target_link_libraries(unit-tests PRIVATE rdmacg_cli rdmacg_daemon rdmacg_test_history rdmacg_test_support rapidcheck GTest::gmock_main)
add_test(NAME unit COMMAND unit-tests --gtest_brief=1)

# On its own, so that ThreadSanitizer has little to build.
add_executable(lease-race-test lease_race_test.cpp)
target_link_libraries(lease-race-test PRIVATE rdmacg_ledger GTest::gtest_main)
add_test(NAME lease-race COMMAND lease-race-test --gtest_brief=1)

set_tests_properties(unit lease-race PROPERTIES TIMEOUT 600)
