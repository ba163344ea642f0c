add_library(rdmacg_test_support STATIC interface_check.cpp product.cpp subprocess.cpp)
target_include_directories(rdmacg_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(rdmacg_test_support PUBLIC rdmacg_base)
target_compile_definitions(rdmacg_test_support PRIVATE BUILD_DIR="${PROJECT_BINARY_DIR}")

add_library(rdmacg_test_history STATIC history_files.cpp)
target_include_directories(rdmacg_test_history PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(rdmacg_test_history PUBLIC rdmacg_model PkgConfig::sqlite)
