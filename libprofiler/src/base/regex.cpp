#include "base/regex.hpp"

#ifdef __GLIBCXX__
template class std::__detail::_Compiler<std::regex_traits<char>>;
#endif
