find_package(CURL 7.84 REQUIRED)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)

file(GLOB sources CONFIGURE_DEPENDS agent/*.cpp)
add_executable(rdmacg-agent ${sources})
target_link_libraries(rdmacg-agent PRIVATE rdmacg_cli CURL::libcurl PkgConfig::microhttpd simdjson::simdjson Threads::Threads)
target_compile_definitions(rdmacg-agent PRIVATE $<TARGET_PROPERTY:rdmacg_cli,COMPILE_DEFINITIONS>)
set_target_properties(rdmacg-agent PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})

# Only the image has these.
install(TARGETS rdmacg-agent DESTINATION ${CMAKE_INSTALL_BINDIR} COMPONENT kubernetes EXCLUDE_FROM_ALL)
install(PROGRAMS image/rdmacg-pod DESTINATION ${CMAKE_INSTALL_SBINDIR} COMPONENT kubernetes EXCLUDE_FROM_ALL)
