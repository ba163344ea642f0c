add_library(rdmacg_standin SHARED standin.cpp)
target_include_directories(rdmacg_standin PUBLIC ${PROJECT_SOURCE_DIR})

# What libibverbs and the daemon read under SYSFS_PATH. The numbers are those of kNodes in standin.cpp.
set(sysfs ${CMAKE_CURRENT_BINARY_DIR}/sysfs)
function(add_device node name number driver_abi)
  file(WRITE ${sysfs}/class/infiniband_verbs/${node}/ibdev "${name}\n")
  file(WRITE ${sysfs}/class/infiniband_verbs/${node}/dev "${number}\n")
  file(WRITE ${sysfs}/class/infiniband_verbs/${node}/abi_version "${driver_abi}\n")
  file(WRITE ${sysfs}/class/infiniband/${name}/node_type "1: CA\n")
endfunction()
file(WRITE ${sysfs}/class/infiniband_verbs/abi_version "6\n")
add_device(uverbs0 rxe0 1:5 2)
add_device(uverbs1 mlx5_0 1:7 1)
# rxe's provider knows its device by name, mlx5's by PCI id: this is a ConnectX-5.
file(WRITE ${sysfs}/class/infiniband/mlx5_0/device/modalias "pci:v000015B3d00001017sv000015B3sd00000007bc02sc07i00\n")

# For programs that start others over the stand-in, without loading it themselves.
add_library(rdmacg_standin_paths INTERFACE)
add_dependencies(rdmacg_standin_paths rdmacg_standin)
target_compile_definitions(rdmacg_standin_paths INTERFACE STANDIN_SYSFS="${sysfs}"
                                                          STANDIN_LIBRARY="$<TARGET_FILE:rdmacg_standin>")
