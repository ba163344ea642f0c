find_package(GTest REQUIRED)

add_subdirectory(support)
add_subdirectory(standin)
add_subdirectory(puppet)
add_subdirectory(unit)
add_subdirectory(ledger)
add_subdirectory(host)
add_subdirectory(system)
add_subdirectory(bench)

add_test(NAME make-packages COMMAND ${PROJECT_SOURCE_DIR}/scripts/package ${PROJECT_BINARY_DIR})
add_test(NAME packages COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/packaging/host ${PROJECT_SOURCE_DIR}/build/packages)
set_tests_properties(make-packages PROPERTIES FIXTURES_SETUP packages)
set_tests_properties(packages PROPERTIES FIXTURES_REQUIRED packages)

if(RDMACG_FUZZERS)
  add_subdirectory(fuzz)
endif()
