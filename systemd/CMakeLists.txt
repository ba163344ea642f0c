# systemd looks in lib, whatever the library folder is called.
set(unit_dir lib/systemd/system)
install(FILES rdmacgd.socket rdmacg-meter.socket rdmacg-metrics.timer rdmacg-export.timer
        DESTINATION ${unit_dir} COMPONENT main)

# The services name programs by absolute path, and the prefix is only known when installing.
install(CODE "
  include([[${CMAKE_CURRENT_SOURCE_DIR}/install_services.cmake]])
  install_services([[${unit_dir}]] [[${CMAKE_INSTALL_SBINDIR}]] [[${CMAKE_INSTALL_BINDIR}]])"
  COMPONENT main)
