// Cgroups that a test declares, in place of the kernel's.
#pragma once

#include <deque>

#include "daemon/groups/cgroup_source.h"

namespace rdmacg::test {

class InlineCgroups final : public daemon::CgroupSource {
 public:
  InlineCgroups(std::initializer_list<const char*> paths) {
    for (const char* path : paths) make(path);
  }

  // With its ancestors. `root_only` is false for a cgroup that has been handed to a user.
  void make(const std::string& path, bool root_only = true) {
    if (path == "/" || cgroups_.contains(path)) return;
    make(std::string(host::parent_path(path)));
    cgroups_[path] = {++last_id_, root_only};
    announce(path);
  }

  void remove(const std::string& path) {
    cgroups_.erase(path);
    announce(path);
  }

  // As when inotify's queue overflows.
  void lose_changes() { changes_ = {{daemon::CgroupChange::Kind::lost, 0, ""}}; }

  [[nodiscard]] std::optional<host::CgroupInfo> info(const std::string& path) const override {
    return cgroups_.contains(path) ? std::optional(cgroups_.at(path)) : std::nullopt;
  }

  [[nodiscard]] Listing list_children(const std::string& path) const override {
    std::vector<std::string> names;
    for (const auto& [each, info] : cgroups_) {
      if (host::parent_path(each) == path) names.push_back(name_of(each));
    }
    return [names, next = std::size_t{0}]() mutable {
      return next == names.size() ? std::nullopt : std::optional(names[next++]);
    };
  }

  [[nodiscard]] Count cpus(const std::string& /*path*/) const override { return cpu_count; }
  [[nodiscard]] std::optional<double> given_cpus(const std::string& /*path*/,
                                                 const model::JobName& /*job*/) const override {
    return std::nullopt;
  }
  [[nodiscard]] policy::NodeSize node_size() const override { return {cpu_count, 0}; }
  [[nodiscard]] std::string job_id(const std::string& /*path*/, const std::string& /*sluid*/) const override {
    return next_job_id;
  }

  void watch(std::uint64_t id, const std::string& path, bool /*files*/) override { watches_[path] = id; }
  void unwatch(std::uint64_t id) override {
    std::erase_if(watches_, [&](const auto& watch) { return watch.second == id; });
  }

  std::optional<daemon::CgroupChange> next_change() override {
    if (changes_.empty()) return std::nullopt;
    const daemon::CgroupChange change = changes_.front();
    changes_.pop_front();
    return change;
  }

  Count cpu_count = 4;
  std::string next_job_id = "77";

 private:
  static std::string name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

  void announce(const std::string& path) {
    const auto watch = watches_.find(std::string(host::parent_path(path)));
    if (watch != watches_.end()) changes_.push_back({daemon::CgroupChange::Kind::child, watch->second, name_of(path)});
  }

  std::map<std::string, host::CgroupInfo> cgroups_;
  std::map<std::string, std::uint64_t> watches_;
  std::deque<daemon::CgroupChange> changes_;
  std::uint64_t last_id_ = 0;
};

}  // namespace rdmacg::test
