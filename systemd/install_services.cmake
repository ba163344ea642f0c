# Runs at install time.
cmake_policy(VERSION 3.21)

function(installed_path result path)
  cmake_path(ABSOLUTE_PATH path BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}/")
  # The prefix itself may be relative to the working directory.
  cmake_path(ABSOLUTE_PATH path NORMALIZE)
  set(${result} "${path}" PARENT_SCOPE)
endfunction()

# A program's path as the first word of an Exec line.
function(exec_word result program)
  installed_path(word "${program}")
  string(REPLACE "%" "%%" word "${word}")
  if(word MATCHES " ")
    set(word "\"${word}\"")
  endif()
  set(${result} "${word}" PARENT_SCOPE)
endfunction()

function(install_services unit_dir sbin_dir bin_dir)
  exec_word(RDMACGD "${sbin_dir}/rdmacgd")
  exec_word(RDMACTL "${bin_dir}/rdmactl")
  foreach(unit rdmacgd.service rdmacg-meter@.service rdmacg-metrics.service rdmacg-export.service)
    installed_path(file "${unit_dir}/${unit}")
    message(STATUS "Installing: $ENV{DESTDIR}${file}")
    configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/${unit}.in" "$ENV{DESTDIR}${file}" @ONLY NO_SOURCE_PERMISSIONS)
    list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${file}")
  endforeach()
  set(CMAKE_INSTALL_MANIFEST_FILES "${CMAKE_INSTALL_MANIFEST_FILES}" PARENT_SCOPE)
endfunction()
