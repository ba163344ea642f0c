file(READ control/io.rdmacg.varlink INTERFACE_TEXT)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS control/io.rdmacg.varlink)
configure_file(control/interface_text.h.in ${GENERATED_DIR}/daemon/control/interface_text.h @ONLY)

# Apart, because it needs nothing else, and ThreadSanitizer then has little to build.
add_library(rdmacg_ledger STATIC ledger/budget.cpp ledger/lease.cpp ledger/peaks.cpp ledger/pool.cpp)
target_include_directories(rdmacg_ledger PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(rdmacg_ledger PUBLIC rdmacg_protocol)

file(GLOB_RECURSE sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "^(ledger/|main.cpp|options.cpp)")
add_library(rdmacg_daemon STATIC ${sources})
target_include_directories(rdmacg_daemon PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(rdmacg_daemon PUBLIC rdmacg_causes rdmacg_ledger rdmacg_loader rdmacg_model rdmacg_policy
                                           PkgConfig::mount PkgConfig::netlink PkgConfig::systemd PkgConfig::sqlite
                                           Threads::Threads)

add_executable(rdmacgd main.cpp options.cpp)
# One part for each folder, so that a change does not compile the whole daemon again.
set_target_properties(rdmacg_daemon PROPERTIES UNITY_BUILD_MODE GROUP)
foreach(source IN LISTS sources)
  string(REGEX MATCH "^(connections|control|events|groups|meters|store)" folder ${source})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP daemon_${folder})
endforeach()
# The fuzzers link their own in place of these.
set_source_files_properties(devices/process_scan.cpp devices/resource_tracker.cpp io/log.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# These run rarely, so their size matters and their speed does not.
if(CMAKE_BUILD_TYPE STREQUAL Release)
  set_source_files_properties(
    control/audit.cpp control/changes.cpp control/describe.cpp control/events.cpp control/history_methods.cpp
    control/explain.cpp control/labels.cpp control/reload.cpp offline_switch.cpp
    control/methods.cpp control/targets.cpp daemon.cpp devices/device_list.cpp main.cpp meters/rdma_controller.cpp
    meters/shim/blind_spots.cpp options.cpp store/history.cpp store/history_file.cpp store/history_tables.cpp
    store/history_v1.cpp store/last_policy.cpp upkeep/policy_keeper.cpp
    PROPERTIES COMPILE_OPTIONS -Os)
endif()
target_link_libraries(rdmacgd PRIVATE rdmacg_daemon CLI11::CLI11)
set_target_properties(rdmacgd PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_SBINDIR})

install(TARGETS rdmacgd DESTINATION ${CMAKE_INSTALL_SBINDIR} COMPONENT main)
install(FILES control/io.rdmacg.varlink DESTINATION ${CMAKE_INSTALL_DATADIR}/rdmacg COMPONENT main)
