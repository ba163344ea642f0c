# scripts/vm builds its own copy, since the guest boots while the rest compiles. This one is for warnings and the linter.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(connectx ${sources})
target_include_directories(connectx PRIVATE ${PROJECT_SOURCE_DIR})
# Every field is read as 64 bits, whatever its width.
target_compile_options(connectx PRIVATE -O0 -Wno-conversion)
