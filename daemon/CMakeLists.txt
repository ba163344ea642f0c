file(READ control/io.rdmacg.varlink INTERFACE_TEXT)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS control/io.rdmacg.varlink)
configure_file(control/interface_text.h.in ${GENERATED_DIR}/daemon/control/interface_text.h @ONLY)

add_library(rdmacg_daemon STATIC
  control/audit.cpp control/changes.cpp control/history_methods.cpp control/methods.cpp control/past.cpp
  control/reports.cpp control/varlink_server.cpp
  core/accounts.cpp core/backstop.cpp core/group_tree.cpp core/recovery.cpp core/rulebook.cpp core/state_log.cpp
  history/event_log.cpp history/records.cpp
  io/event_loop.cpp io/listener.cpp io/log.cpp io/poller.cpp io/worker.cpp
  shim_socket/holders.cpp shim_socket/incidents.cpp shim_socket/message.cpp shim_socket/shim_server.cpp
  store/filter.cpp store/history.cpp store/history_file.cpp store/history_tables.cpp store/history_v1.cpp store/sqlite.cpp
  node.cpp)
target_include_directories(rdmacg_daemon PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(rdmacg_daemon PUBLIC rdmacg_host rdmacg_ledger rdmacg_model rdmacg_policy PkgConfig::systemd
                                           PkgConfig::sqlite Threads::Threads)

add_executable(rdmacgd main.cpp options.cpp)
# CLI11 runs once, and at -O2 is a third of the program.
set_source_files_properties(options.cpp PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-Os>)
target_link_libraries(rdmacgd PRIVATE rdmacg_daemon CLI11::CLI11)
set_target_properties(rdmacgd PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_SBINDIR})

install(TARGETS rdmacgd DESTINATION ${CMAKE_INSTALL_SBINDIR} COMPONENT main)
install(FILES control/io.rdmacg.varlink DESTINATION ${CMAKE_INSTALL_DATADIR}/rdmacg COMPONENT main)
