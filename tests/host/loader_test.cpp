// The shim changes neither which libraries a program loads nor how they are bound, and still sees their commands.
#include "tests/host/fixture.h"

namespace rdmacg::test {
namespace {

using testing::HasSubstr;

std::string shim() { return product_path("lib/librdmacg-shim.so"); }

// Returns the outcome with the shim, whose output must be the one without it.
Outcome load(const std::string& mode, const std::string& library) {
  Spawn spawn{.argv = {PLUGIN_HOST, mode, std::string(PLUGINS "/") + library}};
  const Outcome plain = run(spawn);
  EXPECT_EQ(plain.status, 0) << plain.out;
  spawn.env["LD_PRELOAD"] = shim();
  Outcome shimmed = run(spawn);
  EXPECT_EQ(shimmed.out, plain.out) << mode << " " << library;
  return shimmed;
}

TEST(DeepBind, LoadsNoLibraryThatTheProgramDidNotAskFor) { EXPECT_EQ(load("now", "libhost-plugin.so").out, ""); }

TEST(DeepBind, APrivateLibibverbsIsUsedBoundDeeplyAndSeen) {
  for (const std::string linking : {"now", "lazy", "no-plt"}) {
    for (const char* library : {"libplugin.so", "libibverbs.so.1"}) {
      const Outcome outcome = load(linking, linking + "/" + library);
      EXPECT_THAT(outcome.out, HasSubstr("/" + linking + "/libibverbs.so.1"));
      if (library != std::string("libplugin.so")) continue;
      EXPECT_THAT(outcome.out, HasSubstr("private copy, deep binding"));
      EXPECT_THAT(outcome.err, HasSubstr("does not take verbs commands by ioctl")) << linking;
    }
  }
}

TEST(Loader, AProgramWithASharedAddressSanitizerRuns) {
  const Outcome outcome = run(
      {.argv = {"echo", "ran"}, .env = {{"LD_PRELOAD", shim() + ":libasan.so.8"}, {"LSAN_OPTIONS", "detect_leaks=0"}}});
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(outcome.out, "ran\n");
}

}  // namespace
}  // namespace rdmacg::test
