/* orders [N]: passes N orders, 3000 by default, through `Book::enter`. Order i has the id i. */
#include "program.h"

enum Side {
    BUY,
    SELL
};

struct Stamp {
    long serial;
};

struct Order : Stamp {
    char tag;
    int id;
    unsigned lot : 3;
    int skew : 5;
    Side side;
    double price;
    Order *previous;
    short fills[4];
    union {
        unsigned char venue;
        int route;
    };
};

int entered;

namespace desk
{
int entered = -1;
}

KEEP int is_late(int id)
{
    return id == 7;
}

struct Book {
    int size = 0;

    KEEP void enter(const Order &order, Order *same, int number)
    {
        entered = number; /* entering */
        size++;
        USE(&order);
        USE(same);
    }
};

KEEP void with_scratch(int number)
{
    int kept = number;
    char *scratch = (char *)__builtin_alloca(16 + 16 * (number % 5));
    scratch[0] = (char)kept; /* scratching */
    USE(scratch);
}

int main(int argc, char **argv)
{
    Book book;
    Order order = {};
    order.previous = &order;
    for (int i = 0, count = number_argument(argc, argv, 1, 3000); i < count; i++) {
        order.serial = -i;
        order.tag = (char)('a' + i / 1000);
        order.id = i;
        order.lot = i;
        order.skew = i / 100;
        order.side = i == 2500 ? SELL : BUY;
        order.price = i / 2.0;
        order.fills[2] = (short)i;
        order.venue = (unsigned char)(i / 10);
        book.enter(order, &order, i);
        with_scratch(i);
    }
    return is_late(0);
}
