#include "daemon/upkeep/off_switch.h"

#include <filesystem>

#include "base/files.h"
#include "daemon/io/log.h"
#include "protocol/shim_message.h"

namespace rdmacg::daemon {
namespace {

bool has_disabled_flag(const std::string& folder) { return file_exists(fmt::format("{}/{}", folder, kDisabledFlag)); }

}  // namespace

bool was_left_disabled(const std::string& runtime_dir, const std::string& state_dir) {
  return has_disabled_flag(runtime_dir) || has_disabled_flag(state_dir);
}

// The file is empty, so that a full disk can still take it.
Result<> store_disabled(const std::string& state_dir, bool is_disabled) {
  const std::string path = fmt::format("{}/{}", state_dir, kDisabledFlag);
  std::error_code ignored;
  std::filesystem::create_directories(state_dir, ignored);
  if (is_disabled) return replace_file(path, "", 0644);
  if (unlink(path.c_str()) != 0 && errno != ENOENT) return system_failure("cannot remove {}", path);
  return {};
}

OffSwitch::OffSwitch(std::string state_dir, GroupTree& tree, Upkeep& upkeep)
    : state_dir_(std::move(state_dir)), tree_(tree), upkeep_(upkeep), is_on_disk_(has_disabled_flag(state_dir_)) {
  if (tree_.is_disabled()) set(true, [](const Result<>& /*a trouble*/) {});
}

void OffSwitch::set(bool is_disabled, const std::function<void(Result<>)>& done) {
  log(LOG_WARNING, is_disabled ? "limits are disabled: nothing is refused until rdmactl enable" : "limits are enabled");
  tree_.set_disabled(is_disabled);
  upkeep_.apply_below(tree_.root());
  if (!worker_) worker_.emplace();
  ++writes_;
  worker_->post([this, is_disabled] { return store_disabled(state_dir_, is_disabled); },
                [this, done](const Result<>& stored) {
                  --writes_;
                  is_on_disk_ = has_disabled_flag(state_dir_);
                  problem_ = stored ? "" : from_bytes(stored.error());
                  upkeep_.when_applied([done, stored] { done(stored); });
                });
}

void OffSwitch::follow_file() {
  if (writes_ == 0 && has_disabled_flag(state_dir_) != is_on_disk_)
    set(!is_on_disk_, [](const Result<>& /*a trouble*/) {});
}

std::vector<model::Trouble> OffSwitch::troubles() const {
  if (problem_.empty()) return {};
  return {{"limits", problem_ + ", so the last disable or enable will not outlast a reboot",
           "mend that, and give the command again"}};
}

}  // namespace rdmacg::daemon
