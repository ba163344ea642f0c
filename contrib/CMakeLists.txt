# Always below share, because the scripts find the prefix from their own path.
install(PROGRAMS slurm/epilog slurm/health-check slurm/job-peaks slurm/task-epilog slurm/task-prolog
        DESTINATION share/rdmacg/slurm COMPONENT main)

install(FILES monitoring/alerts.yml monitoring/dashboard.json DESTINATION ${CMAKE_INSTALL_DATADIR}/rdmacg/monitoring COMPONENT main)
