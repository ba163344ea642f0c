add_library(rdmacg_test_support STATIC product.cpp subprocess.cpp)
target_include_directories(rdmacg_test_support PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(rdmacg_test_support PUBLIC rdmacg_base)
set_source_files_properties(product.cpp PROPERTIES COMPILE_DEFINITIONS BUILD_DIR="${PROJECT_BINARY_DIR}")
