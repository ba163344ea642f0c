// What the shim meter does not count, for audit.
#pragma once

#include "daemon/devices/process_scan.h"
#include "daemon/meters/shim/accounts.h"
#include "model/node_report.h"

namespace rdmacg::daemon {

// A context that has no account, or whose shim has never reached us.
struct Suspect {
  pid_t pid;
  OpenContext context;
  std::string device;
  bool has_shim;
};

struct KnownOpeners {
  std::map<std::string, std::map<pid_t, Count>> contexts;  // by device, of those that have an account
  std::set<pid_t> cut_off;                                 // processes whose shim has never reached us
};

KnownOpeners known_openers(const Accounts& accounts, const DeviceList& devices);

// The processes that may have a suspect, by the kernel's list of contexts. Empty if only a look at all can tell.
// It is for a worker.
std::optional<std::set<pid_t>> find_candidates(const KnownOpeners& known);

std::vector<Suspect> find_suspects(const ProcessScan& scan, const Accounts& accounts, const DeviceList& devices);

// Reads /proc for each, so it is for a worker.
std::vector<model::Unmetered> confirm_unmetered(const std::vector<Suspect>& suspects, const host::Hierarchy& hierarchy,
                                                const std::string& runtime_dir);

std::vector<model::UnknownCommand> find_unknown_commands(const Accounts& accounts);

}  // namespace rdmacg::daemon
