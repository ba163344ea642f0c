# Only the packages put a policy in /etc; without one the daemon behaves as this default says.
install(FILES policy.json policy.schema.json DESTINATION ${CMAKE_INSTALL_DATADIR}/rdmacg COMPONENT main)
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DATADIR}/rdmacg COMPONENT main)
