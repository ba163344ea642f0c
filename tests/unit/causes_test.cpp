// The choice of a cause, for devices that the guest does not have.
#include <gmock/gmock.h>

#include "causes/findings.h"

namespace rdmacg::test {
namespace {

std::string verdict_on(const causes::Facts& facts) {
  const auto verdict = causes::find_cause(facts);
  return verdict ? fmt::format("{}: {}", verdict->finding->name, verdict->reason) : "unknown";
}

TEST(Efa, TheLimitOnRegisteredPagesIsACapacityAndExplainsARefusalNearIt) {
  constexpr Count kGiB = 1 << 30;
  const host::DeviceTraits efa{.driver = "efa", .max_mr_size = 96 * kGiB};
  const std::optional<Count> capacity = host::with_quirks({}, efa)[Resource::mr_mem];
  EXPECT_EQ(capacity, 96 * kGiB);
  EXPECT_EQ(host::with_quirks({}, {.driver = "mlx5", .max_mr_size = kGiB})[Resource::mr_mem], std::nullopt);

  causes::Facts facts{.error = ENOMEM, .bytes = 2 * kGiB, .request = {{}, Resource::mr}};
  facts.device = efa;
  facts.registered = {.used = 95 * kGiB, .capacity = capacity};
  EXPECT_EQ(verdict_on(facts), "registered_pages: the device can register 96G, and 95G was registered");
  facts.registered.used = 5 * kGiB;
  EXPECT_EQ(verdict_on(facts), "unknown");
}

TEST(InlineData, ATryOnAQpForOneRequestIsHarmlessOnAnyDriver) {
  const auto verdict = [](const char* driver, Count requests, Count bytes) {
    VerbArguments arguments{
        .verb = static_cast<std::uint8_t>(Verb::create_qp),
        .fields = {static_cast<std::uint8_t>(Field::max_send_wr), static_cast<std::uint8_t>(Field::max_inline_data)},
        .values = {requests, bytes}};
    causes::Facts facts{.error = EINVAL, .request = {arguments, Resource::qp}};
    facts.device.driver = driver;
    return verdict_on(facts);
  };
  EXPECT_EQ(verdict("bnxt_re", 1, 128), "inline_probe: it tried max_inline_data 128 on a QP for one request");
  EXPECT_THAT(verdict("rxe", 1, 1024), testing::StartsWith("inline_probe"));
  EXPECT_THAT(verdict("rxe", 128, 1024), testing::StartsWith("inline_size"));
  EXPECT_EQ(verdict("bnxt_re", 1, 0), "unknown");
  EXPECT_TRUE(causes::is_harmless({.cause = model::Cause::bad_request, .finding = "inline_probe"}));
}

TEST(Verbs, OneThatIsAppendedIsTakenForACreate) {
  const auto appended = static_cast<Verb>(static_cast<int>(Verb::transfer) + 1);
  EXPECT_TRUE(takes_handle(appended));
  EXPECT_FALSE(is_outside_uverbs(appended));
  EXPECT_FALSE(is_of_connection(appended));
}

TEST(Mlx5Counters, FlushesAndRetriesThatSucceedAreNoFailure) {
  EXPECT_FALSE(
      causes::has_failed_work({{"req_cqe_error", 9}, {"req_cqe_flush_error", 9}, {"local_ack_timeout_err", 40}}));
  const auto finding_for = [](std::map<std::string, Count> rises) {
    EXPECT_TRUE(causes::has_failed_work(rises));
    const VerbArguments arguments{static_cast<__u8>(Verb::transfer)};
    const std::string verdict =
        verdict_on({.request = {arguments, Resource::qp}, .transport = {.rises = std::move(rises)}});
    return verdict.substr(0, verdict.find(':'));
  };
  EXPECT_EQ(finding_for({{"req_cqe_error", 9}, {"req_cqe_flush_error", 8}, {"local_ack_timeout_err", 7}}),
            "retries_exceeded");
  EXPECT_EQ(finding_for({{"req_cqe_error", 1}, {"rnr_nak_retry_err", 7}}), "rnr_exceeded");
  EXPECT_EQ(finding_for({{"req_cqe_error", 1}, {"rnr_nak_retry_err", 7}, {"local_ack_timeout_err", 7}}), "failed_work");
  EXPECT_EQ(finding_for({{"req_rnr_retries_exceeded", 1}, {"local_ack_timeout_err", 7}}), "rnr_exceeded");
  EXPECT_EQ(finding_for({{"req_cqe_error", 1}, {"req_remote_invalid_request", 1}}), "remote_invalid");
}

}  // namespace
}  // namespace rdmacg::test
