add_executable(rdmactl audit.cpp changes.cpp child.cpp client.cpp devices.cpp doctor.cpp explain.cpp explanation.cpp
                       groups.cpp history.cpp labels.cpp main.cpp metrics.cpp off_switch.cpp output.cpp overview.cpp
                       process_limits.cpp reload.cpp run.cpp self_test.cpp self_test_device.cpp slurm.cpp status.cpp
                       table.cpp timeline.cpp top.cpp why.cpp
                       records/daemon_source.cpp records/export.cpp records/feed.cpp records/lines.cpp records/peaks.cpp
                       records/report.cpp records/sources.cpp records/suggest.cpp records/totals.cpp)
target_include_directories(rdmactl PRIVATE ${PROJECT_SOURCE_DIR})
file(RELATIVE_PATH bin_to_lib /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})
file(RELATIVE_PATH bin_to_sbin /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_SBINDIR})
target_compile_definitions(rdmactl PRIVATE RDMACG_BIN_TO_LIB="${bin_to_lib}" RDMACG_BIN_TO_SBIN="${bin_to_sbin}")
target_link_libraries(rdmactl PRIVATE rdmacg_causes rdmacg_policy CLI11::CLI11 PkgConfig::ibverbs PkgConfig::ncurses
                                      simdjson::simdjson ${CMAKE_DL_LIBS})
set_target_properties(rdmactl PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR}
                                         UNITY_BUILD_MODE GROUP)
# One part for each folder, and one for the parser of the command line, which takes as long as either.
get_target_property(sources rdmactl SOURCES)
list(REMOVE_ITEM sources main.cpp)
foreach(source IN LISTS sources)
  string(REGEX MATCH "^(records)" folder ${source})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP cli_${folder})
endforeach()
install(TARGETS rdmactl DESTINATION ${CMAKE_INSTALL_BINDIR} COMPONENT main)
