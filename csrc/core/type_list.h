// A list of types, so that each list is written once.
#pragma once

#include <type_traits>

namespace mylib {

template <class... Types>
struct TypeList {
  template <class Type>
  static constexpr int position() {
    static_assert((std::is_same_v<Type, Types> || ...), "the type is not in the list");
    constexpr bool kMatches[] = {std::is_same_v<Type, Types>...};
    int before = 0;
    while (!kMatches[before]) {
      ++before;
    }
    return before;
  }

  // Calls `use` with a null pointer to each type.
  template <class Use>
  static void for_each(Use use) {
    (use(static_cast<const Types*>(nullptr)), ...);
  }
};

} // namespace mylib
