add_executable(rdmactl audit.cpp changes.cpp client.cpp devices.cpp doctor.cpp explanation.cpp groups.cpp history.cpp
                       main.cpp metrics.cpp output.cpp process_limits.cpp run.cpp self_test.cpp self_test_device.cpp
                       status.cpp suggest.cpp timeline.cpp top.cpp why.cpp)
target_include_directories(rdmactl PRIVATE ${PROJECT_SOURCE_DIR})
file(RELATIVE_PATH bin_to_lib /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})
target_compile_definitions(rdmactl PRIVATE RDMACG_BIN_TO_LIB="${bin_to_lib}")
target_link_libraries(rdmactl PRIVATE rdmacg_causes rdmacg_policy CLI11::CLI11 PkgConfig::ibverbs PkgConfig::ncurses
                                      PkgConfig::smartcols ${CMAKE_DL_LIBS})
set_target_properties(rdmactl PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
install(TARGETS rdmactl DESTINATION ${CMAKE_INSTALL_BINDIR} COMPONENT main)
