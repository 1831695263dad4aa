// Sorts and formats in two goroutines until its input ends.
package main

import (
	"bufio"
	"fmt"
	"os"
	"sort"
	"strings"
	"sync"
	"time"
)

func small(a []int, i, j int) bool { return mix(a[i]) < mix(a[j]) }
func mix(x int) int                { return x*2654435761%1009 + len(strings.Repeat("a", x%7)) }
func work(n int, m *sync.Mutex) {
	for {
		a := make([]int, 500)
		for i := range a {
			a[i] = i * n
		}
		sort.Slice(a, func(i, j int) bool { return small(a, i, j) })
		m.Lock()
		_ = fmt.Sprint(a)
		m.Unlock()
		time.Sleep(time.Millisecond)
	}
}
func main() {
	var m sync.Mutex
	for i := 1; i < 3; i++ {
		go work(i, &m)
	}
	fmt.Println("ready")
	bufio.NewReader(os.Stdin).ReadString('\n')
}
