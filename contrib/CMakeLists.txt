# Always below share, because the scripts find the prefix from their own path.
install(PROGRAMS slurm/epilog slurm/health-check slurm/job-peaks slurm/prolog slurm/task-epilog slurm/task-prolog
        DESTINATION share/rdmacg/slurm COMPONENT main)

# A Helm chart can read only its own files.
install(FILES ../kubernetes/chart/alerts.yml monitoring/dashboard.json
        DESTINATION ${CMAKE_INSTALL_DATADIR}/rdmacg/monitoring COMPONENT main)

install(FILES completions/rdmactl.bash RENAME rdmactl DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions COMPONENT main)
install(FILES completions/rdmactl.zsh RENAME _rdmactl DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions COMPONENT main)
