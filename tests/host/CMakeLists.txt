find_library(MLX5_LIBRARY mlx5 REQUIRED)

# In a folder of its own, which only the workload's RUNPATH leads to.
add_library(host-plugin MODULE plugin.c)
set_target_properties(host-plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/plugins)

add_executable(host-workload workload.cpp)
target_link_libraries(host-workload PRIVATE rdmacg_standin ${MLX5_LIBRARY} PkgConfig::ibverbs Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(host-workload PRIVATE LINKER:--enable-new-dtags)
set_target_properties(host-workload PROPERTIES BUILD_RPATH "$ORIGIN/plugins")

add_executable(host-tests daemon_test.cpp shim_test.cpp upgrade_test.cpp)
target_link_libraries(host-tests PRIVATE rdmacg_test_support rdmacg_host rdmacg_standin_paths GTest::gmock GTest::gtest_main)
target_compile_definitions(host-tests PRIVATE WORKLOAD="$<TARGET_FILE:host-workload>"
                                              SANITIZERS="${RDMACG_SANITIZE}")
add_dependencies(host-tests host-plugin host-workload rdmacg-shim rdmacgd)
add_test(NAME host COMMAND host-tests)

# What a job meets in the shim. Apart, because these need no daemon or only a mock of one.
add_executable(shim-tests slow_daemon_test.cpp)
target_link_libraries(shim-tests PRIVATE rdmacg_test_support rdmacg_standin_paths GTest::gmock_main)
target_compile_definitions(shim-tests PRIVATE WORKLOAD="$<TARGET_FILE:host-workload>")
target_compile_options(shim-tests PRIVATE -O0)
add_dependencies(shim-tests host-workload rdmacg-shim)
add_test(NAME shim COMMAND shim-tests)

# Apart, because a sanitized shim cannot be preloaded into the shell that these run.
add_executable(cli-tests cli_test.cpp)
target_link_libraries(cli-tests PRIVATE rdmacg_test_support GTest::gmock_main)
add_dependencies(cli-tests rdmacg-shim rdmacgd rdmactl)
add_test(NAME cli COMMAND cli-tests)
