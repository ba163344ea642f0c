#include "daemon/upkeep/policy_keeper.h"

#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "daemon/io/log.h"
#include "daemon/store/last_policy.h"
#include "policy/warnings.h"
#include "policy/writer.h"

namespace rdmacg::daemon {
namespace {

Result<LoadedPolicy> from_sources(std::vector<policy::Source> sources) {
  return policy::assemble(sources).map([&](policy::Policy policy) {
    return LoadedPolicy{std::move(sources), std::make_shared<const Rulebook>(std::move(policy))};
  });
}

Result<LoadedPolicy> from_files(const PolicyPlace& place) {
  return policy::read_sources(place.path, place.if_missing).and_then(from_sources);
}

void log_warnings(const Rulebook& rulebook) {
  constexpr std::size_t kLogged = 20;
  std::vector<std::string> warnings = policy::warnings(rulebook.policy());
  warnings.resize(std::min(warnings.size(), kLogged));
  for (const std::string& warning : warnings) log(LOG_WARNING, warning);
}

Result<> write_or_remove(const policy::File& file, const std::string& text) {
  if (text == policy::to_file_text({})) {
    if (unlink(file.path.c_str()) != 0) return system_failure("cannot remove {}", file.path);
    return {};
  }
  std::error_code ignored;
  std::filesystem::create_directories(std::filesystem::path(file.path).parent_path(), ignored);
  return replace_file(file.path, text, 0644);
}

}  // namespace

Result<LoadedPolicy> load_first_policy(const PolicyPlace& place) {
  Result<LoadedPolicy> loaded = from_files(place);
  if (loaded) return loaded;
  const auto sources = store::read_last_policy(place.state_dir, place.path);
  Result<LoadedPolicy> last_good = sources ? from_sources(*sources) : loaded;
  // A service that exits is started again for ever, and jobs and rdmactl wait for it each time. With --policy,
  // someone is watching.
  if (!last_good && place.if_missing == policy::IfMissing::fail) return loaded;
  LoadedPolicy instead = last_good ? std::move(*last_good) : from_sources({}).value();
  instead.problem = last_good ? "the files were bad at its start, so rdmacgd runs the last good policy"
                              : "the files were bad at its start, and none was good before, so rdmacgd has no rules";
  log(LOG_ERR, fmt::format("{}; {}", loaded.error(), instead.problem));
  return instead;
}

// It sorts after the drop-ins that people write, so a saved limit outranks them as an unsaved one does.
std::string saved_limits_path(const PolicyPlace& place) {
  return policy::drop_in_folder(place.path) + "/zz-rdmactl.json";
}

PolicyKeeper::PolicyKeeper(PolicyPlace place, LoadedPolicy first, const host::Hierarchy& hierarchy, Upkeep& upkeep)
    : place_(std::move(place)),
      hierarchy_setting_(first.rulebook->policy().cgroup_hierarchy()),
      hierarchy_mount_(hierarchy.mount()),
      meter_(first.rulebook->policy().meter()),
      upkeep_(upkeep),
      start_problem_(first.problem) {
  worker_.post(
      [this, loaded = std::move(first)] {
        log_warnings(*loaded.rulebook);
        is_stopgap_ = !loaded.problem.empty() && loaded.sources.empty();
        keep(loaded.sources);
        return true;
      },
      [](bool /*unused*/) {});
}

void PolicyKeeper::keep(std::vector<policy::Source> sources) {
  sources_ = std::move(sources);
  if (is_stopgap_) return;
  if (const auto saved = store::save_last_policy(place_.state_dir, place_.path, sources_); !saved) {
    log(LOG_WARNING, saved.error() + "; after a start with a bad policy file, rdmacgd would have no rules");
  }
}

Result<LoadedPolicy> PolicyKeeper::read_loadable(const std::optional<policy::Source>& candidate) const {
  Result<LoadedPolicy> loaded =
      candidate ? policy::read_sources(place_.path, policy::IfMissing::go_on, candidate).and_then(from_sources)
                : from_files(place_);
  if (!loaded) return loaded;
  // What "auto" finds can change by itself, which is no reason to refuse new rules.
  const std::string setting = loaded->rulebook->policy().cgroup_hierarchy();
  if (setting != hierarchy_setting_ &&
      host::Hierarchy::find(setting).map(&host::Hierarchy::mount) != hierarchy_mount_) {
    return failure("a change of cgroup_hierarchy takes a restart of rdmacgd");
  }
  if (loaded->rulebook->policy().meter() != meter_) return failure("a change of meter takes a restart of rdmacgd");
  return loaded;
}

void PolicyKeeper::preview(std::optional<policy::Source> candidate,
                           std::function<void(Result<std::shared_ptr<const Rulebook>>)> done) {
  worker_.post(
      [this, candidate = std::move(candidate)] {
        return read_loadable(candidate).map([](const LoadedPolicy& loaded) { return loaded.rulebook; });
      },
      std::move(done));
}

Result<std::shared_ptr<const Rulebook>> PolicyKeeper::read_all() {
  Result<LoadedPolicy> loaded = read_loadable();
  if (!loaded) return tl::make_unexpected(loaded.error());
  log_warnings(*loaded->rulebook);
  is_stopgap_ = false;
  keep(std::move(loaded->sources));
  return loaded->rulebook;
}

void PolicyKeeper::reload(std::function<void(Result<bool>)> done) {
  worker_.post([this] { return read_all(); },
               [this, done = std::move(done)](const Result<std::shared_ptr<const Rulebook>>& rulebook) {
                 if (!rulebook) {
                   const std::string problem = rulebook.error() + "; the running policy stays in force";
                   log(LOG_ERR, problem);
                   return done(tl::make_unexpected(problem));
                 }
                 start_problem_.clear();
                 const bool changed = (*rulebook)->fingerprint() != upkeep_.rulebook().fingerprint();
                 upkeep_.apply_rulebook(*rulebook, [done, changed, rules = (*rulebook)->rules().size()] {
                   log(LOG_INFO,
                       fmt::format("reloaded the policy: {}{}", counted(rules, "rule"), changed ? "" : ", as before"));
                   done(changed);
                 });
               });
}

PolicyKeeper::Change PolicyKeeper::rewrite_saved_limits(const std::function<bool(std::vector<policy::Rule>&)>& edit) {
  const auto invalid = [](const std::string& error) { return tl::make_unexpected(EditError{error, true}); };
  const std::string path = saved_limits_path(place_);
  Result<policy::File> file = file_exists(path) ? policy::read_policy_file(path) : policy::File{path};
  if (!file) return invalid(file.error());
  if (!edit(file->rules)) return nullptr;

  const std::string text = policy::to_file_text(*file);
  std::vector<policy::Source> sources = sources_;
  std::erase_if(sources, [&](const policy::Source& source) { return source.path == path; });
  const auto comes_later = [&](const policy::Source& source) {
    return source.path != place_.path && source.path > path;
  };
  sources.insert(std::ranges::find_if(sources, comes_later), {path, text});
  Result<LoadedPolicy> loaded = from_sources(std::move(sources));
  if (!loaded) return invalid(loaded.error());
  if (const Result<> written = write_or_remove(*file, text); !written) {
    return tl::make_unexpected(EditError{from_bytes(written.error()), false});
  }
  keep(std::move(loaded->sources));
  return loaded->rulebook;
}

void PolicyKeeper::edit_saved_limits(std::function<bool(std::vector<policy::Rule>&)> edit,
                                     std::function<void(Edited)> done) {
  worker_.post([this, edit = std::move(edit)] { return rewrite_saved_limits(edit); },
               [this, done = std::move(done)](const Change& change) {
                 if (!change) return done(tl::make_unexpected(change.error()));
                 if (*change == nullptr) return done(false);
                 upkeep_.apply_rulebook(*change, [done] { done(true); });
               });
}

std::vector<model::Trouble> PolicyKeeper::troubles() const {
  if (start_problem_.empty()) return {};
  return {{"policy", start_problem_, "correct the file, then rdmactl reload"}};
}

}  // namespace rdmacg::daemon
