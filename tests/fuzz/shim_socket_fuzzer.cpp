// A job that holds a real account, and then sends and scribbles what it likes.
#include <fcntl.h>
#include <fuzzer/FuzzedDataProvider.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>

#include "sandbox.h"

namespace rdmacg::fuzz {
namespace {

class Job {
 public:
  Job(Sandbox& sandbox, FuzzedDataProvider& input) : sandbox_(sandbox), input_(input) {
    require(ftruncate(file_.get(), kPageBytes) == 0 && fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0,
            "the page is sealed");
    page_ = static_cast<AccountPage*>(mmap(nullptr, kPageBytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0));
    page_->magic = kPageMagic;
    const char* chain = input.PickValueInArray({"", "1:qp=1", "2:pd=0,mr=1/cpu;3:hca_object=2"});
    std::copy_n(chain, std::strlen(chain), page_->run_chain.begin());
    reconnect();
  }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() { munmap(page_, kPageBytes); }

  void open() {
    post(bytes_of(request(RequestType::open)));
    read_replies();
    require(sandbox_.call("Describe").at("contexts") == 1, "an honest open makes an account");
  }

  void step() {
    switch (input_.ConsumeIntegralInRange(0, 7)) {
      case 0:
        return post(input_.ConsumeRandomLengthString(2 * kMaxRequestBytes));
      case 1:
        return scribble(reinterpret_cast<char*>(page_), sizeof *page_);
      case 2:
        return reconnect();
      case 3:
        close_notifier_ = {};
        return;
      case 4:
        return read_replies();
      default:
        return send_request();
    }
  }

  void end() {
    read_replies();
    socket_ = {};
    Sandbox::run_until_idle();
    page_->ended = 1;
    // Work on the daemon's threads can still be under way at the first question.
    bool has_ended = false;
    for (int tries = 0; tries < 100 && !has_ended; ++tries) {
      if (tries != 0) Sandbox::run_until_idle(std::chrono::milliseconds(10));
      has_ended = sandbox_.call("Describe").at("contexts") == 0;
    }
    require(has_ended, "the account ends");
    const Fd asker = sandbox_.connect(kShimSocket, SOCK_SEQPACKET);
    const std::string question =
        bytes_of({.type = RequestType::headroom, .resource = static_cast<std::uint32_t>(Resource::qp)}) + "fuzz0";
    send(asker.get(), question.data(), question.size(), MSG_NOSIGNAL);
    Sandbox::run_until_idle();
    Reply reply;
    require(recv(asker.get(), &reply, sizeof reply, 0) == sizeof reply && reply.value == 4,
            "it leaves nothing charged");
  }

 private:
  static std::string bytes_of(const Request& request) {
    return {reinterpret_cast<const char*>(&request), sizeof request};
  }

  [[nodiscard]] Request request(RequestType type) const {
    return {.type = type,
            .account = host::identify(file_.get(), "")->inode,
            .page_fd = file_.get(),
            .context_fd = device_.get()};
  }

  Count consume_count() {
    return input_.ConsumeBool() ? input_.ConsumeIntegral<Count>() : input_.ConsumeIntegralInRange<Count>(0, 7);
  }

  void scribble(char* memory, std::size_t size) {
    const auto at = input_.ConsumeIntegralInRange<std::size_t>(0, size - 1);
    input_.ConsumeData(memory + at, std::min(size - at, input_.ConsumeIntegralInRange<std::size_t>(1, 32)));
  }

  void send_request() {
    Request message = request(static_cast<RequestType>(input_.ConsumeIntegralInRange(1, 6)));
    message.error = input_.PickValueInArray({ENOMEM, EAGAIN, EPERM, EINVAL, -1});
    message.resource = input_.ConsumeIntegralInRange<std::uint32_t>(0, kResourceSlots);
    message.streak = consume_count();
    for (int keys = input_.ConsumeIntegralInRange(0, 3); keys > 0; --keys) {
      const auto key = static_cast<Resource>(input_.ConsumeIntegralInRange<std::size_t>(0, kResourceSlots - 1));
      Counter& counter = page_->counters.of[key];
      message.amounts[key] = consume_count();
      message.tickets[key] = counter.claim(message.amounts[key]);
      if (input_.ConsumeBool()) counter.commit(message.amounts[key]);
    }
    std::string bytes = bytes_of(message);
    if (message.type == RequestType::headroom && input_.ConsumeBool()) bytes.append("fuzz0").push_back('\0');
    if (message.type == RequestType::headroom) bytes += input_.ConsumeRandomLengthString(kMaxRunChain);
    if (input_.ConsumeBool()) scribble(bytes.data(), bytes.size());

    const int passed = input_.ConsumeIntegralInRange(0, 7);
    if (passed != 7) return post(bytes, passed == 6 ? device_.get() : -1);
    std::array<int, 2> ends{};
    require(pipe2(ends.data(), O_CLOEXEC) == 0, "no descriptors have leaked");
    close_notifier_ = Fd(ends[0]);
    post(bytes, Fd(ends[1]).get());
  }

  void post(std::string bytes, int passed = -1) {
    iovec part{bytes.data(), bytes.size()};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof passed)> control{};
    msghdr message{.msg_iov = &part, .msg_iovlen = 1};
    if (passed >= 0) {
      message.msg_control = control.data();
      message.msg_controllen = control.size();
      auto* header = reinterpret_cast<cmsghdr*>(control.data());
      *header = {CMSG_LEN(sizeof passed), SOL_SOCKET, SCM_RIGHTS};
      std::memcpy(CMSG_DATA(header), &passed, sizeof passed);
    }
    // The daemon has dropped a connection that broke the protocol.
    if (sendmsg(socket_.get(), &message, MSG_NOSIGNAL) < 0) reconnect();
    if (input_.ConsumeBool()) Sandbox::run_until_idle();
  }

  void reconnect() {
    socket_ = {};
    Sandbox::run_until_idle();
    socket_ = sandbox_.connect(kShimSocket, SOCK_SEQPACKET);
  }

  void read_replies() {
    Sandbox::run_until_idle();
    Reply reply;
    for (ssize_t size = 0; (size = recv(socket_.get(), &reply, sizeof reply, MSG_TRUNC)) > 0;) {
      require(size == sizeof reply && reply.verdict >= Verdict::ok && reply.verdict <= Verdict::rejected,
              "a reply is whole");
      require(reply.line.back() == '\0', "its line ends");
      require(std::ranges::none_of(std::string_view(reply.line.data()), [](unsigned char c) { return c < ' '; }),
              "its line is safe to print");
    }
  }

  Sandbox& sandbox_;
  FuzzedDataProvider& input_;
  Fd file_{memfd_create(kPageName, MFD_CLOEXEC | MFD_ALLOW_SEALING)};
  Fd device_{::open("/dev/zero", O_RDONLY | O_CLOEXEC)};
  Fd socket_;
  Fd close_notifier_;
  AccountPage* page_ = nullptr;
};

}  // namespace
}  // namespace rdmacg::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  rdmacg::fuzz::Job job(rdmacg::fuzz::Sandbox::get(), input);
  if (!input.ConsumeBool()) job.open();
  while (input.remaining_bytes() > 0) job.step();
  job.end();
  return 0;
}
