# Run by CPack on the installed components: adds what a package has and a plain install has not.
cmake_policy(VERSION 3.21)
set(sources ${CMAKE_CURRENT_LIST_DIR})
set(main ${CPACK_TEMPORARY_DIRECTORY}/main)
set(dev ${CPACK_TEMPORARY_DIRECTORY}/dev)

function(compress)
  execute_process(COMMAND gzip -9n ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

function(put source destination)
  configure_file(${source} ${destination} COPYONLY NO_SOURCE_PERMISSIONS)
endfunction()

put(${main}/usr/share/rdmacg/policy.json ${main}/etc/rdmacg/policy.json)
file(MAKE_DIRECTORY ${main}/etc/rdmacg/policy.d)

file(GLOB pages ${main}/usr/share/man/*/*)
if(NOT pages)
  message(FATAL_ERROR "The packages need the manual pages; install lowdown and build again")
endif()
compress(${pages})

string(TIMESTAMP DATE "%a, %d %b %Y %H:%M:%S +0000" UTC)
foreach(component IN LISTS CPACK_COMPONENTS_ALL)
  string(TOUPPER ${component} key)
  set(share ${CPACK_TEMPORARY_DIRECTORY}/${component}/usr/share)
  if(CPACK_GENERATOR STREQUAL "DEB")
    set(doc ${share}/doc/${CPACK_DEBIAN_${key}_PACKAGE_NAME})
    put(${sources}/../LICENSE ${doc}/copyright)
    configure_file(${sources}/deb/changelog.in ${doc}/changelog @ONLY NO_SOURCE_PERMISSIONS)
    compress(${doc}/changelog)
  else()
    put(${sources}/../LICENSE ${share}/licenses/${CPACK_RPM_${key}_PACKAGE_NAME}/LICENSE)
  endif()
endforeach()

if(CPACK_GENERATOR STREQUAL "DEB")
  file(RENAME ${main}/usr/share/zsh/site-functions ${main}/usr/share/zsh/vendor-completions)
else()
  put(${sources}/rpm/80-rdmacg.preset ${main}/usr/lib/systemd/system-preset/80-rdmacg.preset)
  # Where libraries live in lib64, pkg-config does not look in lib.
  file(RENAME ${dev}/usr/lib/pkgconfig ${dev}/usr/share/pkgconfig)
endif()
