cmake_minimum_required(VERSION 3.21)
project(rdmacg VERSION 0.2.0 DESCRIPTION "Accounting and limits for RDMA objects, by cgroup" LANGUAGES C CXX)

string(REGEX MATCH "^(x86_64|aarch64)$" known_processor ${CMAKE_SYSTEM_PROCESSOR})
include(CMakeDependentOption)
cmake_dependent_option(RDMACG_KERNEL_METER "Build the kernel meter (needs clang and libbpf 1.0)" ON known_processor OFF)
option(RDMACG_TESTS "Build the tests and benchmarks" OFF)
option(RDMACG_FUZZERS "Build the libFuzzer targets (needs Clang)" OFF)
set(RDMACG_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

# The shim's path is written into scripts and ld.so.preload, so it is the same on every distribution.
set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Where libraries go")
include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(lib)
add_subdirectory(daemon)
add_subdirectory(cli)
add_subdirectory(systemd)
add_subdirectory(config)
add_subdirectory(contrib)
add_subdirectory(docs)
include(cmake/packaging.cmake)

if(RDMACG_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
