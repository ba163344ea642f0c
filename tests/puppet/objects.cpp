// Commands that make and destroy objects.
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <random>
#include <thread>

#include "tests/puppet/puppet.h"

namespace rdmacg::puppet {
namespace {

// As "make", but it goes on after a failure.
Answer create(const Words& words) {
  return repeat(words.count, [&] { return make({words.kind, 1, words.detail}, made[words.kind]).count == 1; });
}

Answer free_objects(const Words& words) {
  Answer answer;
  for (auto& objects = made[words.kind]; answer.count < words.count && !objects.empty(); ++answer.count) {
    if (const int error = objects.back().destroy()) return {answer.count, error};
    objects.pop_back();
  }
  return answer;
}

Answer reregister(const Words& words) {
  auto* region = static_cast<ibv_mr*>(made.at(words.kind).at(0).pointer);
  return outcome(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, Context::memory(), words.count, 0) ==
                 0);
}

// Soft-RoCE's provider does not have the verb.
Answer reregister_by_write(const Words& words) {
  ib_uverbs_rereg_mr_resp response{};
  const auto start = reinterpret_cast<std::uintptr_t>(Context::memory());
  const ib_uverbs_rereg_mr request{reinterpret_cast<std::uintptr_t>(&response),
                                   static_cast<ibv_mr*>(made.at(words.kind).at(0).pointer)->handle,
                                   IBV_REREG_MR_CHANGE_TRANSLATION,
                                   start,
                                   static_cast<__u64>(words.count),
                                   start};
  std::array<char, sizeof(ib_uverbs_cmd_hdr) + sizeof request> command{};
  const ib_uverbs_cmd_hdr header{IB_USER_VERBS_CMD_REREG_MR, command.size() / 4, sizeof response / 4};
  std::memcpy(command.data(), &header, sizeof header);
  std::memcpy(command.data() + sizeof header, &request, sizeof request);
  return outcome(write(context->verbs()->cmd_fd, command.data(), command.size()) > 0);
}

template <typename Work>
Answer in_threads(const std::string& kind, long threads, const Work& work) {
  std::vector<std::vector<Object>> results(threads);
  std::vector<std::thread> running;
  std::atomic<int> error = 0;
  running.reserve(threads);
  for (long i = 0; i < threads; ++i) {
    running.emplace_back([&, i] {
      if (const int failed = work(i, results[i])) error = failed;
    });
  }
  Answer answer;
  for (long i = 0; i < threads; ++i) {
    running[i].join();
    answer.count += std::ssize(results[i]);
    made[kind].insert(made[kind].end(), results[i].begin(), results[i].end());
  }
  answer.error = error;
  return answer;
}

// COUNT threads each create until they are refused.
Answer race(const Words& words) {
  return in_threads(words.kind, words.count, [&](long, auto& objects) {
    return make({words.kind, 10000}, objects).error;
  });
}

// Two threads create and destroy at random; COUNT is the seed. Any error but ENOMEM is reported.
Answer storm(const Words& words) {
  return in_threads("storm", 2, [&](long thread, std::vector<Object>& objects) {
    std::mt19937 random(words.count * 2 + thread);
    const std::array kinds{"pd", "cq", "qp", "mr", "fmr", "ah", "srq"};
    for (int step = 0; step < 60; ++step) {
      if (random() % 5 < 3 || objects.empty()) {
        const Object object = context->make(kinds.at(random() % kinds.size()), 4096 * (1 + random() % 3));
        if (!object && errno != ENOMEM) return errno;
        if (object) objects.push_back(object);
      } else {
        if (const int error = objects.back().destroy()) return error;
        objects.pop_back();
      }
    }
    return 0;
  });
}

// Threads make and destroy two kinds of object at once, so that handles pass between threads and kinds.
Answer churn_in_threads(const Words& words) {
  std::atomic<long> pairs = 0;
  in_threads("none", 4, [&](long thread, auto& /*objects*/) {
    pairs += churn({thread % 2 == 0 ? "pd" : "mr", words.count, 1}).count;
    return 0;
  });
  return {pairs};
}

// The errno that is left after a successful create, where `count` was there before it.
Answer keep_errno(const Words& words) {
  errno = static_cast<int>(words.count);
  const Object pd = context->make("pd", 0);
  const int after = errno;
  made["pd"].push_back(pd);
  return {pd ? 1 : 0, after};
}

}  // namespace

Answer make(const Words& words, std::vector<Object>& into) {
  Answer answer;
  for (; answer.count < words.count; ++answer.count) {
    const Object object = context->make(words.kind, words.detail);
    if (!object) return {answer.count, errno};
    into.push_back(object);
  }
  return answer;
}

Answer churn(const Words& words) {
  return repeat(words.count, [&] {
    const Object object = context->make(words.kind, words.detail);
    return object && object.destroy() == 0;
  });
}

Commands object_commands() {
  return {
      {"prepare", [](const Words&) { return outcome(context->prepare()); }},
      {"unprepare", [](const Words&) { return outcome(context->unprepare()); }},
      {"make", [](const Words& words) { return make(words, made[words.kind]); }},
      {"create", create},
      {"free", free_objects},
      {"free-busy-pd",
       [](const Words&) {
         return Answer{0, ibv_dealloc_pd(context->pd())};
       }},
      {"reregister", reregister},
      {"reregister-by-write", reregister_by_write},
      {"churn", churn},
      {"churn-in-threads", churn_in_threads},
      {"race", race},
      {"storm", storm},
      {"errno", keep_errno},
      {"exercise", [](const Words& words) { return Answer{context->exercise(words.kind) ? 1 : 0}; }},
  };
}

}  // namespace rdmacg::puppet
