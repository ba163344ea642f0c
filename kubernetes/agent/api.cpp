#include "kubernetes/agent/api.h"

#include <fmt/format.h>

#include <thread>

#include "base/files.h"
#include "base/text.h"
#include "base/version.h"

namespace rdmacg::agent {
namespace {

std::size_t append_to(const char* bytes, std::size_t /*one*/, std::size_t size, void* text) {
  static_cast<std::string*>(text)->append(bytes, size);
  return size;
}

}  // namespace

Response::Response(const Api& api, const Request& request)
    : what_(fmt::format("{} {}", request.method, request.path.substr(0, request.path.find('?')))) {
  const bool is_patch = std::string_view(request.method) == "PATCH";
  // The kubelet replaces the token before it expires, so it is read each time.
  for (const std::string& header : {"Authorization: Bearer " + read_value(api.credentials + "/token"),
                                    fmt::format("Content-Type: application/{}json", is_patch ? "merge-patch+" : ""),
                                    std::string("Accept: application/json")}) {
    headers_.reset(curl_slist_append(headers_.release(), header.c_str()));
  }
  const auto set = [&](CURLoption option, auto value) { curl_easy_setopt(easy_.get(), option, value); };
  set(CURLOPT_URL, (api.server + request.path).c_str());
  set(CURLOPT_CUSTOMREQUEST, request.method);
  if (!request.body.is_null()) set(CURLOPT_COPYPOSTFIELDS, to_text(request.body).c_str());
  set(CURLOPT_HTTPHEADER, headers_.get());
  set(CURLOPT_USERAGENT, fmt::format("rdmacg-agent/{}", kVersion).c_str());
  set(CURLOPT_CAINFO, (api.credentials + "/ca.crt").c_str());
  set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  set(CURLOPT_NOPROXY, "*");
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_CONNECTTIMEOUT, 15L);
  set(CURLOPT_TIMEOUT, long{request.timeout.count()});
  // A quiet watch cannot otherwise be told from a server that has died.
  set(CURLOPT_TCP_KEEPALIVE, 1L);
  set(CURLOPT_TCP_KEEPIDLE, 30L);
  set(CURLOPT_TCP_KEEPINTVL, 5L);
  set(CURLOPT_WRITEFUNCTION, append_to);
  set(CURLOPT_WRITEDATA, &received_);
  curl_multi_add_handle(multi_.get(), easy_.get());
  body_.exceptions(std::ios::badbit);

  sgetc();
  long status = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_RESPONSE_CODE, &status);
  if (status / 100 != 2) throw_refusal(status);
}

void Response::throw_refusal(long status) {
  curl_off_t delay = 0;
  curl_easy_getinfo(easy_.get(), CURLINFO_RETRY_AFTER, &delay);
  const Json said = Json::parse(body_, nullptr, false);
  throw ApiError(fmt::format("the API server answered {} with {}: {:.300}", what_, status,
                             said.is_object() ? said.value("message", "") : "no reason"),
                 status, std::chrono::seconds(delay));
}

Response::int_type Response::underflow() {
  received_.clear();
  while (received_.empty() && !has_ended_) {
    int count = 0;
    if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &count)) {
      has_ended_ = true;
      if (done->data.result == CURLE_OK) break;
      throw ApiError(fmt::format("{} failed: {}", what_, curl_easy_strerror(done->data.result)));
    }
    curl_multi_perform(multi_.get(), &count);
    if (received_.empty() && count != 0) curl_multi_poll(multi_.get(), nullptr, 0, 60'000, nullptr);
  }
  setg(received_.data(), received_.data(), received_.data() + received_.size());
  return received_.empty() ? traits_type::eof() : traits_type::to_int_type(received_.front());
}

void Backoff::wait(std::chrono::seconds retry_after) {
  using namespace std::chrono_literals;
  delay_ = std::clamp<std::chrono::milliseconds>(2 * delay_, 400ms, 15s);
  std::this_thread::sleep_for(std::max<std::chrono::milliseconds>(delay_, std::min(retry_after, 600s)) +
                              std::chrono::milliseconds(random_() % delay_.count()));
}

}  // namespace rdmacg::agent
