#include "cli/top/screen/terminal.hpp"

#include <langinfo.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <array>
#include <clocale>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "base/text.hpp"
#include "memprof/error.hpp"

#define NCURSES_NOMACROS
#define NCURSES_WIDECHAR 1
#include <ncurses.h>

namespace memprof::top {
namespace {

/// Ctrl-C, SIGTERM and SIGHUP end the program in good order. These do not.
constexpr std::array fatal_signals = {SIGQUIT, SIGPIPE, SIGABRT, SIGSEGV, SIGBUS, SIGFPE,
                                      SIGILL,  SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU};
constexpr std::array<short, 6> colours = {COLOR_GREEN, COLOR_YELLOW,  COLOR_RED,
                                          COLOR_CYAN,  COLOR_MAGENTA, COLOR_BLUE};

// A signal handler cannot call endwin, so what it needs is made ready.
termios shell_modes;
std::array<char, 256> farewell;
std::size_t farewell_size = 0;

void restore_and_die(int number) {
  tcsetattr(STDOUT_FILENO, TCSANOW, &shell_modes);
  [[maybe_unused]] const ssize_t written = write(STDOUT_FILENO, farewell.data(), farewell_size);
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void replace_handlers(void (*from)(int), void (*to)(int)) {
  for (const int number : fatal_signals) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) == 0 && action.sa_handler == from)
      std::signal(number, to);
  }
}

void prepare_farewell() {
  std::string text;
  for (const char* name : {"sgr0", "cnorm", "rmkx", "rmcup"}) {
    const char* code = tigetstr(name);
    if (code != nullptr && reinterpret_cast<std::intptr_t>(code) != -1) text += code;
  }
  farewell_size = text.copy(farewell.data(), farewell.size());
}

}  // namespace

bool Terminal::is_usable() {
  const char* name = std::getenv("TERM");
  const pid_t foreground = tcgetpgrp(STDOUT_FILENO);
  return isatty(STDIN_FILENO) != 0 && isatty(STDOUT_FILENO) != 0 &&
         (foreground < 0 || foreground == getpgrp()) && name != nullptr && *name != 0 &&
         std::strcmp(name, "dumb") != 0;
}

Terminal::Terminal() {
  std::setlocale(LC_CTYPE, "");
  unicode_ = std::strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
  tcgetattr(STDOUT_FILENO, &shell_modes);
  // A wheel's ncurses knows only where it was built. The empty entry is that place.
  setenv("TERMINFO_DIRS", ":/etc/terminfo:/lib/terminfo:/usr/share/terminfo", /*replace=*/0);
  if (newterm(nullptr, stdout, stdin) == nullptr) {
    const char* name = std::getenv("TERM");
    throw InputError("the terminal type " + in_quotes(name != nullptr ? name : "") +
                     " is unknown here; set TERM=xterm, or use --once");
  }
  prepare_farewell();
  replace_handlers(SIG_DFL, restore_and_die);
  cbreak();
  noecho();
  nodelay(stdscr, true);
  keypad(stdscr, true);
  set_escdelay(25);
  curs_set(0);
  const char* no_colour = std::getenv("NO_COLOR");
  colour_ = (no_colour == nullptr || *no_colour == 0) && has_colors() && start_color() == OK;
  if (!colour_) return;
  const short background = use_default_colors() == OK ? -1 : COLOR_BLACK;
  for (std::size_t i = 0; i < colours.size(); ++i) {
    init_pair(static_cast<short>(i + 1), colours[i], background);
  }
}

Terminal::~Terminal() {
  // With no second screen to leave, the shell's prompt comes on the last row.
  wmove(stdscr, LINES - 1, 0);
  wclrtoeol(stdscr);
  wrefresh(stdscr);
  endwin();
  replace_handlers(restore_and_die, SIG_DFL);
}

std::optional<Key> Terminal::read_key() {
  constexpr int escape = 27;
  constexpr auto keys = std::to_array<std::pair<int, Key>>({
      {'q', Key::quit},          {'Q', Key::quit},
      {'g', Key::grid},          {'b', Key::bottleneck},
      {'s', Key::sort},          {'r', Key::reverse},
      {'c', Key::next_chart},    {'C', Key::previous_chart},
      {'n', Key::next_gpu},      {KEY_RIGHT, Key::next_gpu},
      {'p', Key::previous_gpu},  {KEY_LEFT, Key::previous_gpu},
      {KEY_UP, Key::up},         {KEY_DOWN, Key::down},
      {KEY_PPAGE, Key::page_up}, {KEY_NPAGE, Key::page_down},
      {'i', Key::inspect},       {'\n', Key::inspect},
      {KEY_ENTER, Key::inspect}, {'?', Key::help},
      {'h', Key::help},          {escape, Key::back},
  });
  // ncurses can miss the signal of a resize that comes while it draws.
  if (winsize size{}; ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 0 &&
                      is_term_resized(size.ws_row, size.ws_col)) {
    resizeterm(size.ws_row, size.ws_col);
  }
  const int code = wgetch(stdscr);
  if (code == ERR) return {};
  for (const auto& [known, key] : keys) {
    if (known == code) return key;
  }
  return Key::other;
}

Canvas Terminal::blank_canvas() const { return {COLS, LINES, unicode_, colour_}; }

void Terminal::show(const Canvas& canvas) const {
  constexpr std::array<attr_t, 4> attributes = {A_NORMAL, A_BOLD, A_DIM, A_REVERSE};
  const Box all = canvas.box();
  std::vector<cchar_t> row(all.width);
  for (int y = 0; y < all.height; ++y) {
    for (int x = 0; x < all.width; ++x) {
      const auto [character, style] = canvas.at(x, y);
      const auto place = static_cast<std::size_t>(style);
      const bool coloured = place >= attributes.size();
      const std::array<wchar_t, 2> text = {static_cast<wchar_t>(character), 0};
      setcchar(&row[x], text.data(), coloured ? A_NORMAL : attributes[place],
               static_cast<short>(coloured && colour_ ? place - attributes.size() + 1 : 0),
               nullptr);
    }
    mvwadd_wchnstr(stdscr, y, 0, row.data(), all.width);
  }
  wrefresh(stdscr);
}

}  // namespace memprof::top
