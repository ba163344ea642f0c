// Requests to the API server.
#pragma once

#include <curl/curl.h>

#include <chrono>
#include <istream>
#include <memory>
#include <random>

#include "base/json.h"

namespace rdmacg::agent {

struct Api {
  std::string server;       // such as https://10.96.0.1:443
  std::string credentials;  // a folder with ca.crt and token
};

struct ApiError : std::runtime_error {
  explicit ApiError(const std::string& message, long its_status = 0, std::chrono::seconds delay = {})
      : std::runtime_error(message), status(its_status), retry_after(delay) {}

  long status;  // 0 if there was no answer
  std::chrono::seconds retry_after;
};

struct Request {
  std::string path;
  const char* method = "GET";
  Json body;
  std::chrono::seconds timeout{60};
};

// The body is read as it arrives, since a list can have megabytes and a watch has no end.
class Response : private std::streambuf {
 public:
  // Throws an ApiError unless the server accepts the request. So does reading, if the connection breaks.
  Response(const Api& api, const Request& request);
  Response(const Response&) = delete;
  Response& operator=(const Response&) = delete;
  ~Response() override = default;

  std::istream& body() { return body_; }

 private:
  int_type underflow() override;
  [[noreturn]] void throw_refusal(long status);

  std::string what_;
  std::string received_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_{nullptr, curl_slist_free_all};
  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_{curl_multi_init(), curl_multi_cleanup};
  std::unique_ptr<CURL, void (*)(CURL*)> easy_{curl_easy_init(), curl_easy_cleanup};
  bool has_ended_ = false;
  std::istream body_{this};
};

// The waits after failures. They are random, or every node would come back at the same moment.
class Backoff {
 public:
  void wait(std::chrono::seconds retry_after = {});
  void reset() { delay_ = {}; }

 private:
  std::chrono::milliseconds delay_{};
  std::minstd_rand random_{std::random_device()()};
};

}  // namespace rdmacg::agent
