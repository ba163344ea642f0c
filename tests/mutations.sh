# shellcheck shell=bash
# For scripts/mutate: a fault, the file and text that mend it, what to put there instead, and the test that must notice.

# The daemon
without 'SIGKILL: idle jobs are adopted' daemon/node.cpp \
  'recovery.run_now();' '' system '*LeavesCounts*KILL'
without 'SIGKILL: refusals are logged' daemon/core/state_log.cpp \
  '} else if (group != nullptr) {' '} else if (false) {' system '*LeavesCounts*KILL'
without 'SIGKILL: set limits are logged' daemon/control/changes.cpp \
  'node.state.save(group);' '' system '*LeavesCounts*KILL'
without 'restart: contexts get new lifelines' daemon/core/recovery.cpp \
  'if (!copy) return {};' 'if (copy) return {};' system '*LeavesCounts*TERM'
without 'restart: use above a lowered limit counts' daemon/core/state_log.cpp \
  'budget.set_limits(entitled);' '' system '*AboveALoweredLimit*'
without 'stop then start: systemd keeps the runtime folder' systemd/rdmacgd.service.in \
  'RuntimeDirectoryPreserve=yes' '' system '*ThroughRestarts*'
without 'upgrade: messages keep their layout' daemon/shim_socket/message.cpp \
  'request.protocol == kShimProtocol' 'request.protocol == kShimProtocol + 1' host 'Upgrade.*FirstShim*'
without 'upgrade: the state log keeps its format' daemon/core/state_log.cpp \
  'kFormat = 1' 'kFormat = 2' host 'Upgrade.*StateLog*'
without 'SIGSTOP: a job says that it gave up' lib/shim/daemon_link.cpp \
  'send_request({.type = RequestType::gave_up}, {}, -1);' '' system '*WithAllow*STOP'
without 'SIGSTOP: a job waits only once' lib/shim/daemon_link.cpp \
  'if (the_link.fd >= 0 && !stirs_before(0)) return false;' '' system '*WithAllow*STOP'
without 'absent at the start: unseen jobs are adopted' daemon/core/recovery.cpp \
  'if (!saved && !survey.alive.contains(id) && !has_untagged) return;' 'if (!saved) return;' system '*BeforeTheFirstDaemon*'
without 'deny: the shim obeys it' lib/shim/credit.cpp \
  '  if (deny_on_loss()) {' '  if (false) {' system '*WithDeny*KILL'

# The host
without 'device removed: the shim keeps no lifeline' lib/shim/credit.cpp \
  'if (lifeline >= 0) close_fd(lifeline);' '' system '*DeviceCanGo*'
without 'device added: the list is read again' lib/host/devices.cpp \
  'if (names == names_) return false;' 'if (!names_.empty()) return false;' system '*DeviceCanGo*'
without 'cgroup made again: it is known by id' daemon/core/group_tree.cpp \
  'if (known != nullptr && (!info || info->id != known->id))' 'if (false)' system '*Recreated*'
without 'process moved: the opener is logged' daemon/core/state_log.cpp \
  '} else if (record.contains("account")) {' '} else if (record.contains("account")) { return;' system '*Recreated*'
without 'pid reuse: an account outlives its pid' daemon/core/accounts.cpp \
  'orphans_.insert(account.id);' 'end_soon(account.id);' system '*ReusedProcessId*'
without 'closed context: its lock shows that it lives' lib/host/survey.cpp \
  'parse_tags(read_value("/proc/locks"))' 'parse_tags("")' system '*ClosedContextCounts*'
without 'closed context: exec ends it' daemon/core/recovery.cpp \
  'if (page && page->inode == entry.first) return false;' 'return false;' system '*ClosedContextCounts*'
without 'closed context: mappings show its holder' lib/host/survey.cpp \
  'std::ranges::any_of(doubtful, is_lost)' 'false' system '*OnlyMappings*'
without 'closed context: the page names its device' lib/shim/account.cpp \
  'page_->device = node.st_rdev;' '' system '*OnlyMappings*'

# The application
without 'dup2: the socket is checked' lib/shim/daemon_link.cpp \
  'cookie_of(the_link.fd) != the_link.cookie' 'false' system '*CloseOrReplace*'
without 'dup2: the page descriptor is checked' lib/shim/account.cpp \
  'file.st_dev == page_device_ && file.st_ino == id_' 'true' system '*CloseOrReplace*'
without 'close: the page is found by its mapping' lib/host/survey.cpp \
  'if (inode) holding' 'if (false) holding' system '*CloseOrReplace*'
without 'no descriptor left: the connection is kept' lib/shim/daemon_link.cpp \
  '        the_link.outage = Outage::none;' 'the_link.outage = Outage::none; disconnect();' system '*NoDescriptorLeft*'
without 'fork: a child takes over the lock' lib/shim/daemon_link.cpp \
  'if (holder != pid_) continue;' '' system '*ForkSignals*'
without 'signals: they wait for the answer' lib/shim/daemon_link.cpp \
  'blocked_{~std::uint64_t{0}}' 'blocked_{0}' system '*ForkSignals*'
without 'cancellation: the wait is no cancellation point' lib/shim/daemon_link.cpp \
  'syscall(SYS_ppoll, &watched, 1L, &timeout, nullptr, kSignalSetBytes)' 'ppoll(&watched, 1, &timeout, nullptr)' \
  system '*ForkSignals*'
without 'import: it gets an account' lib/shim/meter.cpp \
  'if (account != nullptr) account->established = true;' 'account = nullptr;' system '*Imported*'

# A misbehaving client
without 'garbage: a request has a known type' daemon/shim_socket/message.cpp \
  'request.type >= RequestType::open' 'true' host '*NotARequest*'
without 'garbage: a call is an object with a method' daemon/control/varlink_server.cpp \
  'if (!call.is_object() || !call["method"].is_string())' 'if (false)' host '*NotACall*'
without 'oversized: a request is not truncated' daemon/shim_socket/message.cpp \
  '(header.msg_flags & MSG_TRUNC) == 0' 'true' host '*NotARequest*'
without 'oversized: a call has a limit' daemon/control/varlink_server.cpp \
  'end > kMaxCallBytes' 'false' host '*OversizedCall*'
without 'half-sent: a request is whole' daemon/shim_socket/message.cpp \
  'size >= ssize_t{sizeof(Request)} &&' 'size > 0 &&' host '*NotARequest*'
without 'half-sent: a call waits for its end' daemon/control/varlink_server.cpp \
  '} else if (end < state.input.size()) {' '} else if (end > 0) {' host '*HalfSent*'
without 'never reading: a shim is dropped' daemon/shim_socket/shim_server.cpp \
  '< 0 && errno == EAGAIN' '< 0 && false' host '*ShimThatNeverReads*'
without 'never reading: a caller is not read either' daemon/control/varlink_server.cpp \
  'if (!state.output.empty()) return true;' '' 'wait_for(EPOLLOUT)' 'wait_for(EPOLLIN | EPOLLOUT)' host '*CallerThatNeverReads*'
without 'unsealed page: it is rejected' lib/host/mapped_page.cpp \
  '(seals & F_SEAL_SHRINK) == 0 ||' '' host '*Unsealed*'
without 'scribbled page: it counts only at its own limit' lib/ledger/ledger.cpp \
  'at_most(meter.load, limit)' 'meter.load' host '*ScribbledPage*'
without 'thousands of connections: each user has a limit' daemon/io/listener.cpp \
  '.connections > terms_.connections_per_user' '.connections > 999999' host '*OneConnectionTooMany*'
without 'endless refusals: events are merged' daemon/history/event_log.cpp \
  '  auto found = open_.find(key);' 'key.detail = archive_.next_id(); auto found = open_.find(key);' host '*EndlessRefusals*'
without 'endless refusals: a user has a share of time' daemon/io/listener.cpp \
  'if (peer_.is_admin()) return callback();' 'return callback();' system '*TheirShare*'
without 'a stopped client: its idle credit is recalled' lib/ledger/ledger.cpp \
  '  budget.recall(resource);' '' system '*IdleCredit*'
