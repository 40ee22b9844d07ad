// Needs the C++ library's headers and its shared or static code.
#include <iostream>
#include <string>

int main() { std::cout << std::string("hello") << std::endl; }
