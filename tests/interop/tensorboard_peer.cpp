// lockstep's side of tensorboard_test.py.
//   tensorboard_peer FOLDER   writes a scalar for each line "STEP VALUE TAG" of its input, and answers with a line
#include <cstdint>
#include <exception>
#include <iostream>
#include <lockstep/strategy/one_device.hpp>
#include <lockstep/train/tensorboard.hpp>
#include <string>

int main(int count, char** arguments) try {
  lockstep::OneDevice<lockstep::Cpu> strategy;
  lockstep::TensorBoardWriter board{strategy.replica(), count == 2 ? arguments[1] : nullptr};
  std::int64_t step = 0;
  for (std::string value, tag; std::getline(std::cin >> step >> value >> std::ws, tag);) {
    board.scalar(tag, std::stod(value), step);
    std::cout << "written" << std::endl;
  }
  board.flush();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
