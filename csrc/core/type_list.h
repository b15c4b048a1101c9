// A list of types, so that each list is written once.
#pragma once

#include <type_traits>

namespace mylib {

template <class... Types>
struct TypeList {
  // Calls `use` with a null pointer to each type.
  template <class Use>
  static void for_each(Use use) {
    (use(static_cast<const Types*>(nullptr)), ...);
  }
};

// Not a constexpr function, which GCC 13 can take to be "used before its definition".
template <class Type, class List>
struct Position;

template <class Type, class... Rest>
struct Position<Type, TypeList<Type, Rest...>> : std::integral_constant<int, 0> {};

template <class Type, class First, class... Rest>
struct Position<Type, TypeList<First, Rest...>>
    : std::integral_constant<int, 1 + Position<Type, TypeList<Rest...>>::value> {};

} // namespace mylib
