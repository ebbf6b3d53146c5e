// What memprof-run has in place of the commands in others/ and exec/, which take long to build.
#include "cli/commands/commands.hpp"
#include "memprof/error.hpp"

namespace memprof::cli {
namespace {

[[noreturn]] void refuse() {
  throw InputError("memprof-run lacks this command; ./dev build makes memprof, which has them all");
}

}  // namespace

int compare_command(const CompareFlags&) { refuse(); }
int exec_command(const ExecFlags&) { refuse(); }
int report_command(const ReportFlags&) { refuse(); }
int serve_command(const ServeFlags&) { refuse(); }
int top_command(const TopFlags&) { refuse(); }

}  // namespace memprof::cli
