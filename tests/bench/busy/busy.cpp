// Matches and counts in two threads until its input ends.
#include <iostream>
#include <map>
#include <mutex>
#include <regex>
#include <thread>

static std::mutex lock;
static std::map<std::string, int> counts;

static void work(unsigned seed)
{
    for (;; seed = seed * 1103515245 + 12345) {
        std::string text = std::to_string(seed);
        std::smatch match;
        std::regex_search(text, match, std::regex("([0-4]+)[5-9]"));
        std::lock_guard<std::mutex> guard(lock);
        counts[match[1].str().substr(0, 3)]++;
    }
}

int main()
{
    for (unsigned seed = 1; seed < 3; seed++)
        std::thread(work, seed).detach();
    std::cout << "ready" << std::endl;
    std::cin.get();
    std::_Exit(0);
}
