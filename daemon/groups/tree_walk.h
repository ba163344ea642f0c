// Visits a group and those below it, parents first, one at a time. The tree may change between two steps.
#pragma once

#include "daemon/groups/group_tree.h"

namespace rdmacg::daemon {

class TreeWalk {
 public:
  TreeWalk(const GroupTree& tree, const Group& top) : tree_(&tree), top_(top.id) {}

  // Null at the end.
  const Group* next() {
    if (top_) return enter(tree_->by_id(*std::exchange(top_, std::nullopt)));
    for (; !path_.empty(); path_.pop_back()) {
      Place& place = path_.back();
      const Group* parent = tree_->by_id(place.group);
      if (parent == nullptr) continue;
      const auto child = parent->children.upper_bound(Group::Key(place.last_child));
      if (child == parent->children.end()) continue;
      place.last_child = (*child)->key();
      return enter(child->get());
    }
    return nullptr;
  }

  // Of the group that next() returned last. The top's depth is zero.
  [[nodiscard]] std::size_t depth() const { return path_.size() - 1; }
  void skip_children() { path_.pop_back(); }

 private:
  struct Place {
    std::uint64_t group;
    std::tuple<bool, std::string, std::uint64_t> last_child;
  };

  const Group* enter(const Group* group) {
    if (group != nullptr) path_.push_back({group->id, {}});
    return group;
  }

  const GroupTree* tree_;
  std::optional<std::uint64_t> top_;
  std::vector<Place> path_;
};

}  // namespace rdmacg::daemon
