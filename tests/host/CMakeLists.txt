# In a folder of its own, which only the puppet's RUNPATH leads to.
add_library(host-plugin MODULE plugin.c)
set_target_properties(host-plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/plugins)

add_executable(host-tests adapter_test.cpp daemon_test.cpp node_test.cpp policy_in_force_test.cpp shim_test.cpp trouble_test.cpp
                          upgrade_test.cpp)
target_link_libraries(host-tests PRIVATE rdmacg_test_history rdmacg_test_support rdmacg_host rdmacg_standin_paths
                                         GTest::gmock_main)
target_compile_definitions(host-tests PRIVATE PUPPET="$<TARGET_FILE:puppet>"
                                              RELEASED_FILES="${PROJECT_SOURCE_DIR}/tests/system/release"
                                              SANITIZERS="${RDMACG_SANITIZE}")
target_compile_options(host-tests PRIVATE -O0)
add_dependencies(host-tests host-plugin puppet rdmacg-shim rdmacgd rdmactl)
add_test(NAME host COMMAND host-tests)

add_executable(plugin-host plugin_host.c)
target_link_libraries(plugin-host PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(plugin-host PROPERTIES ENABLE_EXPORTS ON)

# A plugin beside its own libibverbs, for each way in which a library can be linked to ioctl.
foreach(linking now lazy no-plt)
  add_library(private-verbs-${linking} SHARED private_verbs.c)
  add_library(private-plugin-${linking} MODULE private_plugin.c)
  target_link_libraries(private-plugin-${linking} PRIVATE private-verbs-${linking})
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/plugins/${linking})
  set_target_properties(private-verbs-${linking} PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${folder})
  set_target_properties(private-plugin-${linking} PROPERTIES OUTPUT_NAME plugin LIBRARY_OUTPUT_DIRECTORY ${folder})
  add_dependencies(plugin-host private-plugin-${linking})
endforeach()
target_link_options(private-verbs-lazy PRIVATE LINKER:-z,lazy)
target_compile_options(private-verbs-no-plt PRIVATE -fno-plt)

add_library(skipping-clock MODULE skipping_clock.c)

# Apart, because a sanitized shim cannot run under valgrind or RTLD_DEEPBIND.
add_executable(shim-tests footprint_test.cpp loader_test.cpp slow_daemon_test.cpp task_prolog_test.cpp)
target_link_libraries(shim-tests PRIVATE rdmacg_test_support rdmacg_host rdmacg_standin_paths GTest::gmock_main)
target_compile_definitions(shim-tests PRIVATE PUPPET="$<TARGET_FILE:puppet>"
                                              SKIPPING_CLOCK="$<TARGET_FILE:skipping-clock>"
                                              PLUGIN_HOST="$<TARGET_FILE:plugin-host>"
                                              PLUGINS="${CMAKE_CURRENT_BINARY_DIR}/plugins"
                                              SLURM_SCRIPTS="${PROJECT_SOURCE_DIR}/contrib/slurm")
target_compile_options(shim-tests PRIVATE -O0)
add_dependencies(shim-tests host-plugin puppet plugin-host rdmacg-shim rdmacgd skipping-clock)
add_test(NAME shim COMMAND shim-tests)

# Apart, because a sanitized shim cannot be preloaded into the shell that these run.
add_executable(cli-tests cli_test.cpp policy_input_test.cpp slurm_stages_test.cpp)
target_link_libraries(cli-tests PRIVATE rdmacg_test_support GTest::gmock_main)
target_compile_definitions(cli-tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(cli-tests PRIVATE -O0)
add_dependencies(cli-tests rdmacg-shim rdmacgd rdmactl)
add_test(NAME cli COMMAND cli-tests)

add_executable(report-tests fleet_test.cpp history_test.cpp json_errors_test.cpp)
target_link_libraries(report-tests PRIVATE rdmacg_test_history rdmacg_test_support GTest::gmock_main)
target_compile_definitions(report-tests PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_compile_options(report-tests PRIVATE -O0)
add_dependencies(report-tests rdmacgd rdmactl)
add_test(NAME reports COMMAND report-tests)
