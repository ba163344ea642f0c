#include "host/mounts.h"

#include <libmount.h>

#include <filesystem>
#include <memory>

namespace rdmacg::host {
namespace {

// A file system, and a path from its root.
using Place = std::pair<dev_t, std::filesystem::path>;

std::optional<Place> place_of(const std::string& mountinfo, const std::filesystem::path& path) {
  const std::unique_ptr<libmnt_table, void (*)(libmnt_table*)> table(mnt_new_table_from_file(mountinfo.c_str()),
                                                                     mnt_unref_table);
  const std::unique_ptr<libmnt_iter, void (*)(libmnt_iter*)> each(mnt_new_iter(MNT_ITER_FORWARD), mnt_free_iter);
  std::optional<Place> place;
  std::size_t longest = 0;
  for (libmnt_fs* mount = nullptr; table && mnt_table_next_fs(table.get(), each.get(), &mount) == 0;) {
    const std::string point = mnt_fs_get_target(mount);
    const std::filesystem::path below = path.lexically_relative(point);
    if (point.size() < longest || below.empty() || *below.begin() == "..") continue;
    longest = point.size();
    place = {mnt_fs_get_devno(mount), (mnt_fs_get_root(mount) / below / "").lexically_normal()};
  }
  return place;
}

}  // namespace

bool sees_our_folder(const Process& process, const std::string& path) {
  return place_of(fmt::format("/proc/self/fd/{}/mountinfo", process.folder()), path) ==
         place_of("/proc/self/mountinfo", path);
}

}  // namespace rdmacg::host
