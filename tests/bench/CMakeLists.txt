add_library(bench-empty MODULE empty.c)
add_executable(bench-plain plain.c)

add_executable(bench-job job.cpp)
target_include_directories(bench-job PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(bench-job PRIVATE rdmacg_base PkgConfig::ibverbs Threads::Threads ${CMAKE_DL_LIBS})

set(empty_programs ${CMAKE_CURRENT_BINARY_DIR}/empty.bpf.o)
compile_bpf(${CMAKE_CURRENT_SOURCE_DIR}/empty.bpf.c ${empty_programs})
set_source_files_properties(${empty_programs} PROPERTIES HEADER_FILE_ONLY ON)

add_executable(bench daemon_cost.cpp fleet.cpp guest.cpp history.cpp isolation.cpp kernel_meter.cpp large_node.cpp main.cpp
                     metrics.cpp report.cpp shim_cost.cpp ${empty_programs})
target_link_libraries(bench PRIVATE rdmacg_test_history rdmacg_test_support rdmacg_cli rdmacg_host rdmacg_ledger rdmacg_loader
                                    rdmacg_standin_paths)
target_compile_definitions(bench PRIVATE JOB="$<TARGET_FILE:bench-job>" PLAIN="$<TARGET_FILE:bench-plain>"
                                         EMPTY_LIBRARY="$<TARGET_FILE:bench-empty>" EMPTY_PROGRAMS="${empty_programs}")
add_dependencies(bench bench-empty bench-job bench-plain rdmacg-shim rdmacgd rdmactl)
