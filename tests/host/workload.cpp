// A verbs program that does what each line of its input says, over the stand-in. It answers every line
// with a number and the errno of the last failure: "create qp 5" may give "4 12".
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <random>
#include <sstream>
#include <thread>
#include <vector>

#include "tests/standin/standin.h"

namespace rdmacg::test {
namespace {

struct Answer {
  long number = 0;
  int error = 0;
};

struct Object {
  void* pointer = nullptr;
  std::function<int()> destroy;
};

template <typename T>
Object owned(T* object, int (*destroy)(T*)) {
  return {object, [=] { return destroy(object); }};
}

struct Words {
  std::string verb;
  std::string name;
  long count = 0;
  long detail = 0;
};

ibv_context* context = nullptr;
std::map<std::string, std::vector<Object>> objects;

// The stand-in pins nothing, so ranges may run past its end.
alignas(1 << 16) std::array<char, 1> memory;

template <typename T>
T* first(const std::string& kind) {
  return static_cast<T*>(objects.at(kind).at(0).pointer);
}

Object make_qp() {
  ibv_qp_init_attr attributes{.send_cq = first<ibv_cq>("cq"),
                              .recv_cq = first<ibv_cq>("cq"),
                              .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
                              .qp_type = IBV_QPT_RC};
  return owned(ibv_create_qp(first<ibv_pd>("pd"), &attributes), ibv_destroy_qp);
}

// A firmware command starts with its opcode, big-endian. A memory key's access mode is split over two bytes.
Object make_devx(long opcode, long key_mode) {
  std::array<unsigned char, 272> in{static_cast<unsigned char>(opcode >> 8), static_cast<unsigned char>(opcode)};
  in[16] = key_mode & 0x1c;
  in[18] = key_mode & 3;
  std::array<unsigned char, 16> out{};
  return owned(mlx5dv_devx_obj_create(context, in.data(), in.size(), out.data(), out.size()), mlx5dv_devx_obj_destroy);
}

// `detail` is a length in bytes, an opcode or a key's mode.
Object make(const std::string& kind, long detail) {
  constexpr long kCreateMkey = 0x200;
  constexpr int kAccess = IBV_ACCESS_LOCAL_WRITE;
  if (kind == "pd") return owned(ibv_alloc_pd(context), ibv_dealloc_pd);
  if (kind == "cq") return owned(ibv_create_cq(context, 1, nullptr, nullptr, 0), ibv_destroy_cq);
  if (kind == "qp") return make_qp();
  if (kind == "devx") return make_devx(detail, 0);
  if (kind == "devx-key") return make_devx(kCreateMkey, detail);
  if (kind == "umem")
    return owned(mlx5dv_devx_umem_reg(context, memory.data(), detail, kAccess), mlx5dv_devx_umem_dereg);
  if (kind == "uar") return {mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_BF), nullptr};
  if (kind == "xrcd") {
    ibv_xrcd_init_attr attributes{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, 0};
    return owned(ibv_open_xrcd(context, &attributes), ibv_close_xrcd);
  }

  auto* pd = first<ibv_pd>("pd");
  if (kind == "mr") return owned((ibv_reg_mr)(pd, memory.data(), detail, kAccess), ibv_dereg_mr);
  if (kind == "mw") return owned(ibv_alloc_mw(pd, IBV_MW_TYPE_1), ibv_dealloc_mw);
  if (kind == "srq") {
    ibv_srq_init_attr attributes{.attr = {.max_wr = 1, .max_sge = 1}};
    return owned(ibv_create_srq(pd, &attributes), ibv_destroy_srq);
  }
  if (kind == "ah") {
    ibv_ah_attr attributes{.is_global = 1, .port_num = 1};
    return owned(ibv_create_ah(pd, &attributes), ibv_destroy_ah);
  }
  if (kind == "indirect-key") {
    mlx5dv_mkey_init_attr attributes{.pd = pd, .create_flags = MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, .max_entries = 4};
    return owned(mlx5dv_create_mkey(&attributes), mlx5dv_destroy_mkey);
  }
  throw std::invalid_argument("no such kind: " + kind);
}

Answer outcome(bool succeeded) { return succeeded ? Answer{1, 0} : Answer{0, errno}; }

// Goes on after a failure, and counts the successes.
Answer repeat(long count, const std::function<bool()>& step) {
  Answer answer;
  for (long i = 0; i < count; ++i) {
    if (step()) {
      ++answer.number;
    } else {
      answer.error = errno;
    }
  }
  return answer;
}

Answer create(const Words& words) {
  return repeat(words.count, [&] {
    const Object object = make(words.name, words.detail);
    if (object.pointer != nullptr) objects[words.name].push_back(object);
    return object.pointer != nullptr;
  });
}

Answer destroy(const Words& words) {
  std::vector<Object>& list = objects.at(words.name);
  return repeat(words.count, [&] {
    errno = list.at(list.size() - 1).destroy();
    if (errno != 0) return false;
    list.pop_back();
    return true;
  });
}

Answer reregister(const Words& words) {
  auto* region = first<ibv_mr>(words.name);
  return outcome(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, memory.data(), words.count, 0) == 0);
}

// Threads make and destroy two kinds of object at once, so that handles pass between threads and kinds.
Answer churn(const Words& words) {
  std::atomic<long> pairs = 0;
  const auto work = [&](const char* kind) {
    pairs += repeat(words.count, [&] {
               const Object object = make(kind, 1);
               return object.pointer != nullptr && object.destroy() == 0;
             }).number;
  };
  {
    const std::array threads{std::jthread(work, "pd"), std::jthread(work, "mr"), std::jthread(work, "pd"),
                             std::jthread(work, "mr")};
  }
  return {pairs};
}

ibv_context* open_device(const std::string& name) {
  static ibv_device** const devices = ibv_get_device_list(nullptr);
  for (ibv_device** device = devices; device != nullptr && *device != nullptr; ++device) {
    if (name == ibv_get_device_name(*device)) return ibv_open_device(*device);
  }
  throw std::invalid_argument("no such device: " + name);
}

Answer use(ibv_context* opened) {
  if (opened != nullptr) context = opened;
  return outcome(opened != nullptr);
}

Answer reopen(const Words& words) {
  return repeat(words.count, [&] {
    ibv_context* opened = open_device(words.name);
    return opened != nullptr && ibv_close_device(opened) == 0;
  });
}

// Like a server that looks at the device for each client, and then keeps a descriptor under the same number.
Answer serve_clients(const Words& words) {
  return repeat(words.count, [&] { return reopen({.name = words.name, .count = 1}).number == 1 && dup(0) >= 0; });
}

// Opens `count` contexts on two devices, never more than `detail` at once, among files that come and go.
Answer shuffle(const Words& words) {
  std::mt19937 random(words.count);
  std::vector<ibv_context*> contexts(words.detail);
  std::vector<int> files(32, -1);
  return repeat(words.count, [&] {
    ibv_context*& chosen = contexts[random() % contexts.size()];
    if (chosen != nullptr) ibv_close_device(chosen);
    for (int turn = 0; turn < 4; ++turn) {
      int& file = files[random() % files.size()];
      file = file < 0 ? dup(0) : close(file) - 1;
    }
    return (chosen = open_device(random() % 2 == 0 ? "rxe0" : "mlx5_0")) != nullptr;
  });
}

// Opens them all, and then closes them all.
Answer burst(const Words& words) {
  std::vector<ibv_context*> contexts;
  const Answer opened = repeat(words.count, [&] { return contexts.emplace_back(open_device(words.name)) != nullptr; });
  for (ibv_context* each : contexts) ibv_close_device(each);
  return opened;
}

// Closes each context's descriptor while a mapping keeps its file. The stand-in is bypassed for both.
Answer strand(const Words& words) {
  return repeat(words.count, [&] {
    const ibv_context* opened = open_device(words.name);
    return opened != nullptr &&
           syscall(SYS_mmap, nullptr, 4096L, long{PROT_READ}, long{MAP_PRIVATE}, long{opened->cmd_fd}, 0L) != -1 &&
           syscall(SYS_close, opened->cmd_fd) == 0;
  });
}

Answer replace_stderr(const Words& words) {
  close(STDERR_FILENO);
  return outcome(open(words.name.c_str(), O_CREAT | O_WRONLY | O_CLOEXEC, 0600) == STDERR_FILENO);
}

Answer send_future_command(const Words& /*words*/) {
  constexpr std::size_t kBytes = sizeof(ib_uverbs_ioctl_hdr) + sizeof(ib_uverbs_attr);
  const ib_uverbs_ioctl_hdr header{
      .length = kBytes, .object_id = standin::kFutureObject, .num_attrs = 1, .driver_id = RDMA_DRIVER_MLX5};
  alignas(ib_uverbs_ioctl_hdr) std::array<char, kBytes> command{};
  std::memcpy(command.data(), &header, sizeof header);
  return outcome(ioctl(context->cmd_fd, RDMA_VERBS_IOCTL, command.data()) == 0);
}

// How many bytes an ioctl finds in a pipe that was given `count`.
Answer ask_pipe(const Words& words) {
  std::array<int, 2> ends{};
  const std::string bytes(words.count, 'x');
  int waiting = 0;
  const bool done = pipe(ends.data()) == 0 && write(ends[1], bytes.data(), bytes.size()) >= 0 &&
                    ioctl(ends[0], FIONREAD, &waiting) == 0;
  return {waiting, done ? 0 : errno};
}

// 1 if dlerror() names a library that could not be loaded, even with an ioctl in between.
Answer keep_dlerror(const Words& words) {
  if (dlopen(words.name.c_str(), RTLD_NOW) != nullptr) return {};
  ask_pipe(words);
  const char* message = dlerror();
  return {message != nullptr && std::strstr(message, words.name.c_str()) != nullptr ? 1 : 0};
}

// The errno that is left after a successful create, where `count` was there before it.
Answer keep_errno(const Words& words) {
  errno = static_cast<int>(words.count);
  ibv_pd* pd = ibv_alloc_pd(context);
  const int after = errno;
  objects["pd"].push_back(owned(pd, ibv_dealloc_pd));
  return {pd != nullptr ? 1 : 0, after};
}

Answer count_descriptors(const Words& /*words*/) {
  return {std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {})};
}

Answer count_account_mappings(const Words& /*words*/) {
  Answer answer;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);)
    answer.number += line.find("memfd:rdmacg") != std::string::npos ? 1 : 0;
  return answer;
}

Answer arm(void (*fail_next)(int), const Words& words) {
  fail_next(static_cast<int>(words.count));
  return {1};
}

Answer ask_standin(const Words& words) {
  const std::map<std::string, std::size_t (*)()> counts{
      {"handles", standin::live_handles}, {"contexts", standin::live_contexts}, {"ioctls", standin::other_ioctls}};
  return {static_cast<long>(counts.at(words.name)())};
}

void print(const Answer& answer) { std::cout << answer.number << ' ' << answer.error << '\n' << std::flush; }

// The test sends the signal while the shim waits for the daemon, where libibverbs and libc hold no lock.
Answer open_on_signal(const Words& words) {
  const auto handler = [](int) {
    std::cout << "handling\n" << std::flush;
    print(outcome(open_device("rxe0") != nullptr));
  };
  return outcome(std::signal(static_cast<int>(words.count), handler) != SIG_ERR);
}

void serve() {
  const std::map<std::string, Answer (*)(const Words&)> verbs{
      {"open", [](const Words& words) { return use(open_device(words.name)); }},
      {"import", [](const Words&) { return use(ibv_import_device(dup(context->cmd_fd))); }},
      {"close", [](const Words&) { return outcome(ibv_close_device(context) == 0); }},
      {"reopen", reopen},
      {"serve", serve_clients},
      {"shuffle", shuffle},
      {"burst", burst},
      {"strand", strand},
      {"replace-stderr", replace_stderr},
      {"create", create},
      {"destroy", destroy},
      {"reregister", reregister},
      {"churn", churn},
      {"future", send_future_command},
      {"fail",
       [](const Words& words) {
         return arm(words.name == "create" ? standin::fail_next_create : standin::fail_next_destroy, words);
       }},
      {"standin", ask_standin},
      {"ioctl", ask_pipe},
      {"dlopen", [](const Words& words) { return outcome(dlopen(words.name.c_str(), RTLD_NOW) != nullptr); }},
      {"dlerror", keep_dlerror},
      {"errno", keep_errno},
      {"handle", open_on_signal},
      {"descriptors", count_descriptors},
      {"mappings", count_account_mappings},
  };
  for (std::string line; std::getline(std::cin, line);) {
    Words words;
    std::istringstream(line) >> words.verb >> words.name >> words.count >> words.detail;
    print(verbs.at(words.verb)(words));
  }
}

}  // namespace
}  // namespace rdmacg::test

// Ends like a job that is done: with its objects still there, for the kernel to clean up.
int main() {
  try {
    rdmacg::test::serve();
  } catch (const std::exception& error) {
    std::cerr << "workload: " << error.what() << '\n';
    _exit(1);
  }
  _exit(0);
}
