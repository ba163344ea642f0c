// The verbs program that the benchmarks time. It answers each line of its input with one number.
//
// It defines ioctl() itself and passes each call either to the shim or to what lies behind the shim.
// So both sides of a comparison are the same process, objects and code, a millisecond apart.
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <random>
#include <sstream>
#include <thread>
#include <vector>

#include "base/files.h"
#include "base/unix_socket.h"
#include "protocol/shim_message.h"
#include "tests/puppet/qp_steps.h"

namespace rdmacg::bench {
namespace {

using Ioctl = int (*)(int, unsigned long, void*);

Ioctl through_shim = nullptr;
Ioctl past_shim = nullptr;
Ioctl in_libc = nullptr;
Ioctl route = nullptr;

std::vector<ibv_context*> contexts;
ibv_pd* pd = nullptr;
ibv_cq* cq = nullptr;
ibv_gid own_address;
alignas(4096) std::array<char, 4096> memory;

template <typename T>
T* check(T* made, const char* what) {
  if (made == nullptr) throw std::system_error(errno, std::generic_category(), what);
  return made;
}

Ioctl ioctl_of(void* library) { return reinterpret_cast<Ioctl>(check(dlsym(library, "ioctl"), "no ioctl")); }

double nanoseconds(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return static_cast<double>(now.tv_sec) * 1e9 + static_cast<double>(now.tv_nsec);
}

template <typename Step>
double time_each(clockid_t clock, long count, const Step& step) {
  const double start = nanoseconds(clock);
  for (long i = 0; i < count; ++i) step();
  return (nanoseconds(clock) - start) / static_cast<double>(count);
}

struct Kind {
  void* (*create)();
  int (*destroy)(void*);
};

template <typename T, int (*Destroy)(T*)>
int destroy_as(void* object) {
  return Destroy(static_cast<T*>(object));
}

void* create_qp() {
  ibv_qp_init_attr attributes{.send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1}, .qp_type = IBV_QPT_RC};
  return ibv_create_qp(pd, &attributes);
}

void* create_ah() {
  ibv_ah_attr attributes{.grh = {.dgid = own_address, .sgid_index = 1, .hop_limit = 1}, .is_global = 1, .port_num = 1};
  return ibv_create_ah(pd, &attributes);
}

const Kind& kind_named(const std::string& name) {
  static const std::map<std::string, Kind> kKinds{
      {"pd", {[]() -> void* { return ibv_alloc_pd(contexts.front()); }, destroy_as<ibv_pd, ibv_dealloc_pd>}},
      {"mr",
       {[]() -> void* { return (ibv_reg_mr)(pd, memory.data(), memory.size(), 0); }, destroy_as<ibv_mr, ibv_dereg_mr>}},
      {"qp", {create_qp, destroy_as<ibv_qp, ibv_destroy_qp>}},
      {"ah", {create_ah, destroy_as<ibv_ah, ibv_destroy_ah>}},
  };
  return kKinds.at(name);
}

// Live objects, of which a random one is destroyed and made again. The new one gets a handle that
// was just freed, so the shim's books stay right when that happens behind its back.
class alignas(64) Pool {
 public:
  Pool(const Kind& kind, long size) : kind_(kind) {
    for (long i = 0; i < size; ++i) objects_.push_back(check(kind_.create(), "cannot create"));
  }

  void replace_one() {
    void*& object = objects_[random_() % objects_.size()];
    kind_.destroy(object);
    object = check(kind_.create(), "cannot create");
  }

 private:
  Kind kind_;
  std::vector<void*> objects_;
  std::minstd_rand random_;
};

std::vector<Pool> pools;

struct Words {
  std::string verb;
  std::string name;
  long count = 0;
};

ibv_device* device_named(const std::string& name) {
  static ibv_device** const kDevices = check(ibv_get_device_list(nullptr), "no devices");
  for (ibv_device** device = kDevices; *device != nullptr; ++device) {
    if (name == ibv_get_device_name(*device)) return *device;
  }
  throw std::invalid_argument("no such device: " + name);
}

ibv_context* open_device(const std::string& name) { return check(ibv_open_device(device_named(name)), "cannot open"); }

// Each context gets one PD.
double open_contexts(const Words& words) {
  for (long i = 0; i < words.count; ++i) {
    contexts.push_back(open_device(words.name));
    ibv_pd* made = check(ibv_alloc_pd(contexts.back()), "cannot create a PD");
    if (pd == nullptr) pd = made;
  }
  return 0;
}

double add_pool(const Words& words) {
  if (cq == nullptr) {
    cq = check(ibv_create_cq(contexts.front(), 1, nullptr, nullptr, 0), "cannot create a CQ");
    ibv_query_gid(contexts.front(), 1, 1, &own_address);
  }
  pools.emplace_back(kind_named(words.name), words.count);
  return 0;
}

double time_pairs(const Words& words) {
  return time_each(CLOCK_THREAD_CPUTIME_ID, words.count, [] { pools.back().replace_one(); });
}

void move_to_nth_cpu(int nth) {
  cpu_set_t cpus;
  sched_getaffinity(getpid(), sizeof cpus, &cpus);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &cpus) && nth-- != 0) CPU_CLR(cpu, &cpus);
  }
  if (sched_setaffinity(0, sizeof cpus, &cpus) != 0) throw std::runtime_error("two threads need two CPUs");
}

// Each thread works on a pool and a CPU of its own. Negative if one was interrupted, which spares the other.
double time_pairs_in_two_threads(const Words& words) {
  std::atomic<int> ready = 0;
  std::array<double, 2> cpu{};
  std::array<double, 2> start{};
  std::array<double, 2> end{};
  const auto work = [&](int thread) {
    move_to_nth_cpu(thread);
    for (++ready; ready < 2;) {
    }
    start.at(thread) = nanoseconds(CLOCK_MONOTONIC);
    cpu.at(thread) = time_each(CLOCK_THREAD_CPUTIME_ID, words.count, [&] { pools.at(thread).replace_one(); });
    end.at(thread) = nanoseconds(CLOCK_MONOTONIC);
  };
  { const std::array threads{std::jthread(work, 0), std::jthread(work, 1)}; }
  const double each = (cpu[0] + cpu[1]) / 2;
  const double elapsed = std::max(end[0], end[1]) - std::min(start[0], start[1]);
  return elapsed < 1.2 * each * static_cast<double>(words.count) ? each : -1;
}

double time_empty_ioctls(const Words& words) {
  static const int kNull = fileno(check(fopen("/dev/null", "re"), "cannot open /dev/null"));
  return time_each(CLOCK_THREAD_CPUTIME_ID, words.count, [] { in_libc(kNull, 0, nullptr); });
}

AccountPage& first_page() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:rdmacg") == std::string::npos) continue;
    auto* page = reinterpret_cast<AccountPage*>(std::stoull(line, nullptr, 16));
    if (page->context_fd == contexts.front()->cmd_fd) return *page;
  }
  throw std::runtime_error("the context has no account");
}

// With its lease taken away before each create, the shim asks the daemon each time. Waiting counts here.
double time_pairs_that_ask(const Words& words) {
  static Counter& counter = first_page().counters.of[Resource::mr];
  return time_each(CLOCK_MONOTONIC, words.count, [] {
    counter.allowance = 0;
    pools.back().replace_one();
  });
}

double time_refusals(const Words& words) {
  return time_each(CLOCK_MONOTONIC, words.count, [] {
    if (ibv_alloc_pd(contexts.front()) != nullptr) throw std::runtime_error("a PD was not refused");
  });
}

double time_opens(const Words& words) {
  return time_each(CLOCK_MONOTONIC, words.count, [&] { ibv_close_device(open_device(words.name)); });
}

Fd connect_to(const char* socket, int type) {
  return connect_unix(std::string(runtime_dir()) + "/" + socket, type).value();
}

void exchange(const Fd& socket, std::string_view message) {
  static std::array<char, 1 << 16> reply;
  send(socket.get(), message.data(), message.size(), MSG_NOSIGNAL);
  recv(socket.get(), reply.data(), reply.size(), 0);
}

// Answers once it has begun, and never ends.
double misbehave(const Words& words) {
  using namespace std::string_view_literals;
  static ibv_context* const kContext = open_device("rxe0");
  static std::vector<Fd> idle;
  raise_descriptor_limit();
  while (words.name == "idle" && idle.size() < 2000) idle.push_back(connect_to(kShimSocket, SOCK_SEQPACKET));
  const std::map<std::string, void (*)()> offences{
      {"refusals", [] { ibv_alloc_pd(kContext); }},
      {"opens", [] { ibv_close_device(open_device("rxe0")); }},
      {"garbage", [] { exchange(connect_to(kShimSocket, SOCK_SEQPACKET), "garbage"); }},
      {"status", [] { exchange(connect_to(kControlSocket, SOCK_STREAM), "{\"method\":\"io.rdmacg.Status\"}\0"sv); }},
      {"idle", [] { pause(); }},
  };
  std::thread([step = offences.at(words.name)] {
    for (;;) step();
  }).detach();
  return 0;
}

// Asks for credit, with short rests, from "watch" until "longest".
std::jthread watcher;
double longest_wait = 0;

double start_watching(const Words& /*words*/) {
  longest_wait = 0;
  watcher = std::jthread([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      longest_wait = std::max(longest_wait, time_pairs_that_ask({.count = 1}));
      usleep(200);
    }
  });
  return 0;
}

double stop_watching(const Words& /*words*/) {
  watcher = {};
  return longest_wait;
}

// What the ranks of a job share.
struct Ranks {
  pthread_barrier_t barrier;
  std::atomic<long> admitted;
  std::atomic<long> failed_opens;
};
Ranks* ranks = nullptr;

// Opens eight contexts, and registers memory on each until it has 25 MRs or is refused.
[[noreturn]] void be_rank(ibv_device* device) {
  pthread_barrier_wait(&ranks->barrier);
  for (int i = 0; i < 8; ++i) {
    ibv_context* context = ibv_open_device(device);
    pd = context == nullptr ? nullptr : ibv_alloc_pd(context);
    if (pd == nullptr) ++ranks->failed_opens;
    for (int made = 0; pd != nullptr && made < 25 && kind_named("mr").create() != nullptr; ++made) ++ranks->admitted;
  }
  pthread_barrier_wait(&ranks->barrier);
  pthread_barrier_wait(&ranks->barrier);
  _exit(0);
}

// The time from when all are running until all have what they can get.
double start_ranks(const Words& words) {
  ranks = static_cast<Ranks*>(mmap(nullptr, sizeof *ranks, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&ranks->barrier, &shared, static_cast<unsigned>(words.count) + 1);
  ibv_device* device = device_named(words.name);
  for (long i = 0; i < words.count; ++i) {
    const pid_t child = fork();
    if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot fork");
    if (child == 0) be_rank(device);
  }
  return time_each(CLOCK_MONOTONIC, 1, [] {
    pthread_barrier_wait(&ranks->barrier);
    pthread_barrier_wait(&ranks->barrier);
  });
}

double tally_ranks(const Words& words) {
  return static_cast<double>(words.name == "admitted" ? ranks->admitted : ranks->failed_opens);
}

double dismiss_ranks(const Words& /*words*/) {
  pthread_barrier_wait(&ranks->barrier);
  while (wait(nullptr) > 0) {
  }
  return 0;
}

double time_reads(const Words& words) {
  static const int kFile = memfd_create("page", 0);
  if (ftruncate(kFile, memory.size()) != 0) throw std::runtime_error("cannot make a file to read");
  return time_each(CLOCK_MONOTONIC, words.count, [] { return pread(kFile, memory.data(), memory.size(), 0); });
}

// Work in the kernel that meets no hook.
double time_yardstick(const Words& words) {
  return time_each(CLOCK_THREAD_CPUTIME_ID, words.count, [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    close(eventfd(0, EFD_CLOEXEC));
  });
}

double time_stats(const Words& words) {
  struct stat status {};
  return time_each(CLOCK_MONOTONIC, words.count, [&] { return stat("/dev/null", &status); });
}

// To itself.
void connect_qp(ibv_qp* qp) {
  ibv_qp_attr state{
      .path_mtu = IBV_MTU_1024,
      .dest_qp_num = qp->qp_num,
      .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
      .ah_attr = {.grh = {.dgid = own_address, .sgid_index = 1, .hop_limit = 1}, .is_global = 1, .port_num = 1},
      .port_num = 1};
  if (!puppet::bring_to_rts(qp, state)) throw std::runtime_error("cannot connect");
}

// Each QP is made, connected and destroyed.
double time_connections(const Words& words) {
  return time_each(CLOCK_THREAD_CPUTIME_ID, words.count, [] {
    auto* qp = static_cast<ibv_qp*>(check(create_qp(), "cannot create"));
    connect_qp(qp);
    ibv_destroy_qp(qp);
  });
}

double time_transfers(const Words& words) {
  static ibv_qp* const kQp = [] {
    auto* qp = static_cast<ibv_qp*>(check(create_qp(), "cannot create"));
    connect_qp(qp);
    return qp;
  }();
  return time_each(CLOCK_MONOTONIC, words.count, [] {
    ibv_send_wr empty{.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
    ibv_send_wr* rejected = nullptr;
    ibv_wc completion{};
    if (ibv_post_send(kQp, &empty, &rejected) != 0) throw std::runtime_error("cannot post");
    while (ibv_poll_cq(cq, 1, &completion) == 0) {
    }
    if (completion.status != IBV_WC_SUCCESS) throw std::runtime_error("a write failed");
  });
}

// Moves to the cgroup in that folder, and makes so many PDs and as many MRs in a new context.
double fill_cgroup(const Words& words) {
  if (!write_value(words.name + "/cgroup.procs", "0")) throw std::runtime_error("cannot join " + words.name);
  raise_descriptor_limit();
  ibv_context* context = check(ibv_open_device(device_named("rxe0")), "cannot open");
  for (long i = 0; i < words.count; ++i) {
    pd = check(ibv_alloc_pd(context), "cannot create");
    check(kind_named("mr").create(), "cannot create");
  }
  return 0;
}

void serve() {
  in_libc = ioctl_of(dlopen("libc.so.6", RTLD_LAZY));
  void* standin = dlopen("librdmacg_standin.so", RTLD_LAZY | RTLD_NOLOAD);
  past_shim = standin != nullptr ? ioctl_of(standin) : in_libc;
  through_shim = ioctl_of(RTLD_NEXT);
  if (through_shim == past_shim) throw std::runtime_error("the shim is not loaded");

  const std::map<std::string, double (*)(const Words&)> verbs{
      {"open", open_contexts},
      {"hold", add_pool},
      {"pairs", time_pairs},
      {"threads", time_pairs_in_two_threads},
      {"empty", time_empty_ioctls},
      {"asking", time_pairs_that_ask},
      {"refusals", time_refusals},
      {"opens", time_opens},
      {"misbehave", misbehave},
      {"watch", start_watching},
      {"longest", stop_watching},
      {"ranks", start_ranks},
      {"tally", tally_ranks},
      {"dismiss", dismiss_ranks},
      {"yardstick", time_yardstick},
      {"reads", time_reads},
      {"fill", fill_cgroup},
      {"stats", time_stats},
      {"connections", time_connections},
      {"transfers", time_transfers},
  };
  const std::map<std::string, Ioctl> routes{{"metered", through_shim}, {"unmetered", past_shim}};
  // "[ROUTE] VERB NAME COUNT"
  for (std::string line; std::getline(std::cin, line);) {
    Words words;
    std::istringstream in(line);
    std::string way = "metered";
    if (routes.contains(line.substr(0, line.find(' ')))) in >> way;
    route = routes.at(way);
    in >> words.verb >> words.name >> words.count;
    std::cout << std::fixed << verbs.at(words.verb)(words) << '\n' << std::flush;
  }
}

}  // namespace

int routed_ioctl(int fd, unsigned long request, void* argument) __asm__("ioctl");
int routed_ioctl(int fd, unsigned long request, void* argument) { return route(fd, request, argument); }

}  // namespace rdmacg::bench

int main() {
  try {
    rdmacg::bench::serve();
  } catch (const std::exception& error) {
    std::cerr << "bench-job: " << error.what() << '\n';
    _exit(1);
  }
  _exit(0);
}
