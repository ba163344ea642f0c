configure_file(base/version.h.in ${GENERATED_DIR}/base/version.h @ONLY)

add_library(rdmacg_protocol INTERFACE)
target_include_directories(rdmacg_protocol INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})

add_library(rdmacg_base STATIC base/clock.cpp base/files.cpp base/text.cpp base/unix_socket.cpp)
target_include_directories(rdmacg_base PUBLIC ${GENERATED_DIR})
target_include_directories(rdmacg_base SYSTEM PRIVATE ${UTF8CPP_INCLUDE_DIR})
target_link_libraries(rdmacg_base PUBLIC rdmacg_protocol fmt::fmt nlohmann_json::nlohmann_json tl::expected)

add_library(rdmacg_model STATIC model/connections.cpp model/device_use.cpp model/event.cpp model/group_report.cpp
                                model/labels.cpp model/node_report.cpp model/record_reader.cpp model/timeline.cpp)
target_link_libraries(rdmacg_model PUBLIC rdmacg_base PRIVATE simdjson::simdjson)

add_library(rdmacg_policy STATIC policy/automaton.cpp policy/document.cpp policy/guarantee.cpp policy/labels.cpp
                                 policy/limit.cpp policy/matcher.cpp policy/policy.cpp policy/presets.cpp policy/reader.cpp
                                 policy/run_chain.cpp policy/spelling.cpp policy/warnings.cpp policy/writer.cpp)
target_link_libraries(rdmacg_policy PUBLIC rdmacg_base)

add_library(rdmacg_host STATIC host/cgroups.cpp host/devices.cpp host/handles.cpp host/node_size.cpp host/own_devices.cpp
                               host/pbs_hook.cpp host/pods.cpp host/ports.cpp host/process.cpp host/verbs.cpp)
target_link_libraries(rdmacg_host PUBLIC rdmacg_base PRIVATE PkgConfig::ibverbs PkgConfig::mount ${CMAKE_DL_LIBS})

add_library(rdmacg_causes STATIC causes/connections.cpp causes/findings.cpp causes/request.cpp causes/transitions.cpp)
target_link_libraries(rdmacg_causes PUBLIC rdmacg_host rdmacg_model)

add_subdirectory(loader)

# A library that is loaded into other people's programs: no C++ run time, and only the listed symbols.
function(add_guest_library name exports)
  add_library(${name} SHARED ${ARGN})
  target_link_libraries(${name} PRIVATE rdmacg_protocol)
  # Optimised in every build type: the dlopen hook depends on a tail call.
  # Not fortified: the musl of an image lacks those functions, and could then start no program.
  target_compile_options(${name} PRIVATE -O2 -fno-exceptions -fno-rtti -fno-threadsafe-statics -fvisibility=hidden
                                         -U_GLIBCXX_ASSERTIONS -U_FORTIFY_SOURCE)
  target_link_options(${name} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${exports})
  if(NOT RDMACG_SANITIZE)
    target_link_options(${name} PRIVATE LINKER:-z,defs)
    # So that reading a command and charging for it become one function.
    set_target_properties(${name} PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
  endif()
  set_target_properties(${name} PROPERTIES UNITY_BUILD OFF LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/${exports}
                                           LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
endfunction()

set(daemon_link shim/daemon_link.cpp shim/patience.cpp shim/turn.cpp)
add_guest_library(rdmacg-shim shim/exports.map shim/command.cpp shim/context.cpp shim/context_table.cpp shim/credit.cpp
                  shim/deep_bind.cpp shim/hooks.cpp shim/meter.cpp shim/next_symbol.cpp shim/notice.cpp shim/own_memory.cpp
                  ${daemon_link})
set_source_files_properties(shim/hooks.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
install(TARGETS rdmacg-shim DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT shim)

add_guest_library(rdmacg client/exports.map client/headroom.cpp ${daemon_link})
target_include_directories(rdmacg PUBLIC client)
set_target_properties(rdmacg PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
file(RELATIVE_PATH PC_TO_PREFIX /${CMAKE_INSTALL_LIBDIR}/pkgconfig /)
configure_file(client/rdmacg.pc.in rdmacg.pc @ONLY)
install(TARGETS rdmacg LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT library NAMELINK_COMPONENT dev)
install(FILES client/rdmacg.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} COMPONENT dev)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/rdmacg.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT dev)
