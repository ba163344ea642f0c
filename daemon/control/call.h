// One Varlink call, as a method sees it.
#pragma once

#include <memory>

#include "base/json.h"
#include "daemon/io/listener.h"

namespace rdmacg::daemon {

// Thrown by a method to answer with an error.
struct CallError {
  std::string name;
  Json parameters;

  [[nodiscard]] std::string text() const { return to_text({{"error", name}, {"parameters", parameters}}); }
};

inline CallError call_error(std::string_view name, const std::string& message) {
  return {fmt::format("io.rdmacg.{}", name), {{"message", message}}};
}

inline CallError invalid_parameter(std::string_view name) {
  return {"org.varlink.service.InvalidParameter", {{"parameter", name}}};
}

struct ControlConnection;

// A copy may be kept to answer later, and does nothing once the client has gone.
class Call {
 public:
  std::string method;
  Json parameters;
  bool more = false;
  Peer peer{};

  void reply(const Json& result) const;
  void fail(const CallError& error) const;

  // A long result is written in pieces. It ends with end_reply(), or with end_page() if another follows.
  void write_result(std::string_view text) const;
  void end_reply() const { send("}", true); }
  void end_page() const { send(R"(,"continues":true})", false); }

  // Calls `step` until it returns false, a slice at a time, and only while the client keeps up with reading.
  // So a report of any size delays no job and fills no memory.
  void in_steps(std::function<bool()> step) const;

  // One of many replies. False if the client has gone or fallen too far behind.
  [[nodiscard]] bool stream(const Json& result) const { return stream_text(to_text(result)); }
  [[nodiscard]] bool stream_text(std::string_view result) const;
  [[nodiscard]] bool is_waiting() const { return !connection_.expired(); }

  // Answers with an error if `work` throws one.
  void guard(const std::function<void()>& work) const;

 private:
  friend class VarlinkServer;

  // Ends a message.
  void send(std::string_view text, bool last) const;

  std::weak_ptr<ControlConnection> connection_;
  bool oneway_ = false;
};

// Empty if it is left out or null.
template <typename T>
std::optional<T> parameter(const Call& call, const char* name) {
  try {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      const Json value = call.parameters.value(name, Json());
      if (!value.is_null() && (!value.is_number_unsigned() || !std::in_range<T>(value.get<std::uint64_t>())))
        throw invalid_parameter(name);
    }
    return optional_field<T>(call.parameters, name);
  } catch (const Json::exception&) {
    throw invalid_parameter(name);
  }
}

// All of them, as a struct whose members may each be left out. They are tried one by one, to name a wrong one.
template <typename T>
T parameters(const Call& call) {
  for (const auto& each : call.parameters.items()) {
    try {
      std::ignore = Json::object({{each.key(), each.value()}}).template get<T>();
    } catch (const Json::exception&) {
      throw invalid_parameter(each.key());
    }
  }
  return call.parameters.get<T>();
}

template <typename T>
T valid(Result<T> result) {
  if (!result) throw call_error("Invalid", result.error());
  return std::move(*result);
}

// A result whose first member is a list, written entry by entry.
class ListReply {
 public:
  ListReply(Call call, std::string_view name) : call_(std::move(call)), name_(name) {}

  [[nodiscard]] std::size_t size() const { return size_; }

  void add(const Json& entry) { add_text(to_text(entry)); }

  void add_text(std::string_view entry) {
    call_.write_result(size_++ == 0 ? opening() : ",");
    call_.write_result(entry);
  }

  void end(const Json& other_members = Json::object()) {
    close(other_members);
    call_.end_reply();
  }

  // For a call with "more". The next entry starts another reply.
  void end_page(const Json& other_members) {
    close(other_members);
    call_.end_page();
  }

 private:
  [[nodiscard]] std::string opening() const { return fmt::format("{{\"{}\":[", name_); }

  void close(const Json& other_members) {
    if (std::exchange(size_, 0) == 0) call_.write_result(opening());
    call_.write_result(other_members.empty() ? "]}" : "]," + to_text(other_members).substr(1));
  }

  Call call_;
  std::string_view name_;
  std::size_t size_ = 0;
};

}  // namespace rdmacg::daemon
