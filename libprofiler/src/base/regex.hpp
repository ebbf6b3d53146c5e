// <regex>, with its compiler built once: every folder would spend two seconds on a copy.
#pragma once

#include <regex>

#ifdef __GLIBCXX__
extern template class std::__detail::_Compiler<std::regex_traits<char>>;
#endif
